// The operands of the kernels in panel_qr.cuh, panel_lu.cuh and cluster_lu.cuh. NVRTC compiles this
// too.
#ifndef XLA_EXT_CUDA_PANEL_H_
#define XLA_EXT_CUDA_PANEL_H_

#include "xla_ext/common/scalar.h"

namespace distlinalg {

constexpr int kLargestCluster = 16;  // blocks

struct Panel {
  static constexpr int kWidest = 64, kMostBlocks = 256;
  // Of the board of letters.cuh, for so many blocks and entries of this size.
  static constexpr Index BoardBytes(int blocks, int size) {
    return 2 * kWidest * (blocks + 32) * 2 * size;
  }

  void* data;
  Index ld;
  int rows, cols;
  int first;  // the panel's first row and column in its matrix
  void* board;
};

struct QrPanel : Panel {
  static constexpr int kThreads = 256;
  static constexpr int BlockRows(int size) { return size == 16 ? 128 : 256; }

  void* tau;
  // If not null, these get what is needed to update further columns: Q^H = I - V L^-1 (V tau)^H.
  void* triangle;  // the unit lower L, of order kWidest
  void* vectors;   // V and then V tau, with kWidest columns each
};

struct LuPanel : Panel {
  static constexpr int kThreads = 512;
  // In a cluster: a block's threads, and the most bytes of the panel that each holds.
  static constexpr int kClusterThreads = 256, kThreadBytes = 512;
  // The columns of a cluster whose threads each hold so many rows, with entries of this size.
  static constexpr int ClusterWidth(int size, int rows) {
    return 32 * size * rows <= kThreadBytes ? 32 : kThreadBytes / (size * rows);
  }

  int share;      // the rows of a block, at least kWidest
  Index* pivots;  // counted from the matrix's first row, and from 1
};

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_PANEL_H_
