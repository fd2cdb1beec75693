// The operands of the kernel in panel.cuh. NVRTC compiles this too.
#ifndef XLA_EXT_CUDA_PANEL_H_
#define XLA_EXT_CUDA_PANEL_H_

#include "xla_ext/common/scalar.h"

namespace distlinalg {

struct Panel {
  static constexpr int kWidest = 64, kThreads = 256;
  // For entries of this many bytes.
  static constexpr int BlockRows(int size) { return size == 16 ? 128 : 256; }

  void *data, *tau;
  Index ld;
  int rows, cols;
  void* board;  // room for 2 kWidest (blocks + 1) entries
  int* flags;   // 1 + kWidest zeros
  // If not null, these get what is needed to update further columns: Q^H = I - V L^-1 (V tau)^H.
  void* triangle;  // the unit lower L, of order kWidest
  void* vectors;   // V and then V tau, with kWidest columns each
};

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_PANEL_H_
