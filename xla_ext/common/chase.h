// The operands of the kernels that chase bulges. NVRTC compiles this too.
//
// Sweep s clears column s of a Hermitian band of width b, by a reflector on rows s + 1 to s + b.
// That fills the block below. The next reflector, b rows further down, clears its first column, and
// so on to the end (Murata and Horikoshi; Lang). A = Q T Q^H, where Q is the product of them all.
//
// A sweep's reflectors lie end to end, so they fill row s of an upper triangle, with each one's tau
// in place of its leading 1.
//
// A lower band that is not Hermitian goes the same way, to a lower bidiagonal T = Q^H A P. Each
// reflector fills the diagonal block too, whose first row another one clears from the right.
#ifndef XLA_EXT_COMMON_CHASE_H_
#define XLA_EXT_COMMON_CHASE_H_

#include "xla_ext/common/scalar.h"

namespace distlinalg {

constexpr int kWidestBand = 64;

struct Chase {
  // Where entry (s, i) of that triangle lies in this rank's tiles, or -1.
  Index Place(int s, int i) const {
    if (!tiles[0] || i >= n) return -1;
    const int row = s / block, col = i / block;
    if (row % grid_rows != my_row || col % grid_cols != my_col) return -1;
    return (row / grid_rows * block + s % block) * ld + col / grid_cols * block + i % block;
  }

  // Of the band with its bulges: the diagonals above the main one, and all of them.
  int WorkAbove() const { return hermitian ? 0 : b; }
  int WorkHeight() const { return WorkAbove() + 2 * b; }

  int n, b;
  const void* band;  // row j has A(j, j), ..., A(j + b, j)
  void* diagonals;   // the result: T's diagonal, and then its subdiagonal and a zero
  void* tiles[2];    // for Q and for P; null if the reflectors are not wanted
  Index ld;
  bool hermitian;
  int block, grid_rows, grid_cols, my_row, my_col;
};

// Consecutive rows of the triangle. `first` and `count` are multiples of b.
struct Sweeps {
  int n, b, first, count;
  const void* rows;
  Index ld;
};

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_CHASE_H_
