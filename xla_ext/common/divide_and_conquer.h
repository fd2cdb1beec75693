// Divide and conquer with deflation: Cuppen's for a real tridiagonal matrix, and Gu and Eisenstat's
// for an upper bidiagonal one.
//
// The first is the method of _algorithms/divide_and_conquer.py, which says more. LAPACK's stedc and
// bdsdc would hold all n^2 entries of the vectors. The host solves the leaves and deflates, so it
// waits for the device once at each level.
//
// A part of a bidiagonal matrix lacks its last row, which joins it to the next part. So its last
// right vector is a null vector, and its last left one stands for that row.
#ifndef XLA_EXT_COMMON_DIVIDE_AND_CONQUER_H_
#define XLA_EXT_COMMON_DIVIDE_AND_CONQUER_H_

#include <vector>

#include "xla_ext/common/backend.h"
#include "xla_ext/common/condensed.h"
#include "xla_ext/common/secular.h"

namespace distlinalg {

using Reals = std::vector<double>;
using Ints = std::vector<int>;

// The vectors as a product. Level l has 2^l parts.
class Tree {
 public:
  Tree(Backend& backend, Vectors kind, const Reals& d, const Reals& e);

  // In the order of the product's columns.
  const Reals& values() const { return values_; }
  // x = these columns of the product. y is like x.
  void Columns(const Ints& columns, Matrix x, Matrix y) const;

 private:
  // One level of merges, which takes the vectors of 2 k parts to those of k.
  struct Level {
    Merges merges{Vectors::kEigen, nullptr, nullptr, 0};
    Ints kept;  // for each part, how many poles do not deflate
    // For each pole: its number among the halves' vectors, and its own if it deflates, else -1.
    const int *places, *deflated;
    const Rotation* rotations;
    const int* chains;
    int64_t chain_count;
  };
  struct Deflation;

  int depth() const { return levels_.size(); }
  int64_t Start(int l, int64_t part) const { return part * n_ >> l; }
  int64_t Widest(int l) const { return ((n_ - 1) >> l) + 1; }

  bool SolveLeaves(int largest);
  bool SolveLeaf(const CondensedLapack& lapack, int start, int stop, Reals& e);
  int Deflate(int start, int half, int stop, Deflation& found);
  void Merge(int l);
  void Multiply(int top, const int* columns, int bottom, Matrix blocks, Matrix strip, Matrix x,
                Matrix y) const;

  Backend& backend_;
  const Vectors kind_;
  const Reals &d_, &e_;
  const int64_t n_;
  Reals values_, leaves_;
  std::array<Reals, 2> ends_;  // the first and last rows of each part's eigenvectors, or right ones
  std::vector<Level> levels_;
};

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_DIVIDE_AND_CONQUER_H_
