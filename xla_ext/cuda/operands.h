// The operands of the smaller kernels. NVRTC compiles this too.
#ifndef XLA_EXT_CUDA_OPERANDS_H_
#define XLA_EXT_CUDA_OPERANDS_H_

#include "xla_ext/common/bulges.h"
#include "xla_ext/common/scalar.h"
#include "xla_ext/common/sylvester.h"

namespace distlinalg {

template <typename T, typename I = Index>
struct RowMajor {
  T& operator()(I i, I j) const { return data[i * ld + j]; }

  T* data;
  I ld;
};

constexpr int kCopiedAtOnce = 1024;  // words, by a warp
constexpr int kFlipThreads = 256;

// l x = alpha b, in place, for a lower triangle. Negative strides give an upper one.
struct Substitution {
  static constexpr int kOrder = 64, kThreads = 128;  // for substitute.cuh, which is real
  static constexpr int kTensorOrder = 256;           // for tensor_substitute.cuh, in real rows

  const void* triangle;
  Index row_stride, col_stride;
  int order;
  bool unit, conjugate;
  double alpha;
  void* sides;
  Index entry_stride, side_stride, count;
};

struct FewSides : Substitution {
  static constexpr int kRows = 32, kSides = 4, kThreads = kRows * kSides;  // of a block
  static constexpr int kMostBlocks = 512;  // about as many as run at once

  static constexpr int Groups(Index sides) { return (sides - 1) / kSides + 1; }
  int Tiles() const { return (order - 1) / kRows + 1; }
  Index BoardBytes() const { return (Tiles() * count + 1) * kRows * 32; }

  void* board;  // BoardBytes() of zeros, where blocks post their rows of x and draw their tickets
};

// What each warp of tensor_substitute.cuh has in shared memory.
template <int kSides>
struct SubstitutionTile {
  static constexpr int kRows = 16, kCount = Substitution::kTensorOrder / kRows;
  static constexpr int kThreads = 32 * kCount;

  double diagonal[kRows][kRows];     // by columns, with -1 / l(i, i) on its own diagonal
  double solved[kRows][kSides + 4];  // -x, padded for the banks
  double lift[kRows];                // the factor on each row of `diagonal`
};

// a = l l^T or u^T u in place, for a real column-major matrix.
struct Cholesky {
  static constexpr int kSide = 32, kThreads = 128;

  int Patches() const { return (order - 1) / kSide + 1; }  // in a column
  static constexpr int Before(int row) { return row * (row + 1) / 2; }
  Index BoardBytes() const { return (Index{Before(Patches())} * kSide * kSide + 1) * 8; }

  void* matrix;
  Index ld;
  bool lower;
  int order, rows_before;
  int* info;    // counts those earlier rows too
  void* board;  // BoardBytes() of ones, where blocks post their patches and draw their tickets
};

// y = alpha op(a) x + beta y, where x and y have `count` columns. All are row-major.
struct NarrowProduct {
  static constexpr int kMostVectors = 4;
  // Of a block: its threads, and its rows of y.
  static constexpr int Threads(bool adjoint) { return adjoint ? 512 : 256; }
  static constexpr int Outputs(bool adjoint) { return adjoint ? 32 : 4; }

  const void *matrix, *vectors;
  void* result;
  Index ld, vectors_ld, result_ld, rows, depth;
  int count;
  double alpha, beta;
};

constexpr int kLargestInverse = 64, kInverseThreads = 256;

// A rank's block of a Hermitian matrix times kVectors vectors. All are row-major.
struct Hemv {
  static constexpr int kSide = 256, kVectors = 2, kThreads = 128;
  // How many of the whole matrix's tiles so many rows or columns may meet.
  static constexpr int Tiles(int size) { return (size + 2 * kSide - 2) / kSide; }

  const void* block;
  int rows, cols;
  const int* corner;    // its first row and column in the whole matrix
  const void* vectors;  // whole, and longer than any block reaches
  // The terms of the block's rows, from each tile column; and of its mirror image, from each row.
  void *across, *down;
};

// The patches (row + k, col + k) of each X, for k below `length`.
struct SylvesterWave {
  static constexpr int kSide = 16, kStride = kSide - 1;  // A patch may take a row from the next.

  Equations equations;
  void *x, *y;  // in double precision: X, and what multiplies B
  int row, col, length;
};

struct ChainLaunch : ChainWindow {
  static constexpr int kMostBulges = 64, kThreads = 1024;

  int Pitch() const { return order | 1; }  // so that a column lies in all banks
  // The column that bulge i clears in a step, and whether it does.
  int Column(int i, int step) const { return chain.from + step - 4 * i; }
  bool Moves(int i, int step) const {
    return Column(i, step) >= chain.First(i) && Column(i, step) < chain.Stop(i);
  }

  int steps;
  void* log;  // each step's reflectors
};

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_OPERANDS_H_
