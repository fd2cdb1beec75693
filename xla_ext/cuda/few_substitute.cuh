// Substitution for a few right-hand sides, in one launch and in double precision.
//
// Each block of threads has 32 rows of 4 sides. It sums the terms of each earlier block's solution
// as soon as that is posted, and then a warp solves for each side. Blocks draw their rows in order,
// so none waits for one that has not begun.
//
// cuBLAS takes the terms off b one by one if the triangle is stored by columns, so its error then
// grows with the order. These sums are compensated.
//
// Rows past the end repeat the last one. They reach no others, and are not stored.
#ifndef XLA_EXT_CUDA_FEW_SUBSTITUTE_CUH_
#define XLA_EXT_CUDA_FEW_SUBSTITUTE_CUH_

#include "xla_ext/cuda/letters.cuh"
#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/pivots.cuh"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

// c + a b
inline double PlusProduct(double c, double a, double b) { return fma(a, b, c); }
inline Complex<double> PlusProduct(Complex<double> c, Complex<double> a, Complex<double> b) {
  return {fma(a.re, b.re, fma(-a.im, b.im, c.re)), fma(a.re, b.im, fma(a.im, b.re, c.im))};
}

template <typename T>
class SubstitutionBlock {
  using W = Wide<T>;
  static constexpr int kRows = FewSides::kRows, kSides = FewSides::kSides;
  static constexpr int kShares = FewSides::kThreads / kRows, kTerms = kRows / kShares;

 public:
  // Threads share out a row so that neighbours read neighbouring entries.
  explicit SubstitutionBlock(const FewSides& p)
      : p_(p),
        lane_(threadIdx.x % kRows),
        warp_(threadIdx.x / kRows),
        row_(abs(p.col_stride) == 1 ? threadIdx.x / kShares : lane_),
        share_(abs(p.col_stride) == 1 ? threadIdx.x % kShares : warp_) {}

  void Run() {
    __shared__ W diagonal[kRows][kRows + 1], known[2][kSides][kRows], sums[kShares][kSides][kRows];
    __shared__ int ticket;
    if (threadIdx.x == 0) ticket = atomicAdd(reinterpret_cast<int*>(&Posted(p_.Tiles(), 0)), 1);
    __syncthreads();
    const int groups = p_.Groups(p_.count), mine = ticket / groups, row = kRows * mine + lane_;
    const int first = ticket % groups * kSides, side = first + warp_, sides = p_.count - first;
    const bool solves = warp_ < sides;
#pragma unroll
    for (int e = 0; e < kTerms; ++e) diagonal[Column(e)][row_] = Entry(mine, mine, e);
    W rest = solves ? As<W>(Given(row, side)) : W{};
    __syncthreads();
    const W pivot = p_.unit ? As<W>(1.0) : diagonal[lane_][lane_];
    const double lift = Lift(pivot);
    const W factor = Reciprocal(pivot * lift);

    W sum[kSides] = {}, excess[kSides] = {};
    for (int k = 0; k < mine; ++k) {
      W terms[kTerms];
#pragma unroll
      for (int e = 0; e < kTerms; ++e) terms[e] = Entry(mine, k, e);
      // Blocks whose turn is far off leave the cache to the next ones.
      while (solves && !Posted(k, side).Peek(known[k % 2][warp_][lane_], 1)) {
        if (mine - k > 2) __nanosleep(400);
      }
      __syncthreads();
#pragma unroll
      for (int s = 0; s < kSides && s < sides; ++s) {
        W more = W{} - excess[s];
#pragma unroll
        for (int e = 0; e < kTerms; ++e)
          more = PlusProduct(more, terms[e], known[k % 2][s][Column(e)]);
        const W next = sum[s] + more;
        excess[s] = (next - sum[s]) - more, sum[s] = next;
      }
    }
#pragma unroll
    for (int s = 0; s < kSides; ++s) sums[share_][s][row_] = sum[s];
    __syncthreads();
    if (!solves) return;

    const auto part = [&](int share) { return sums[share][warp_][lane_]; };
    static_assert(kShares == 4);
    rest = (rest - ((part(0) + part(1)) + (part(2) + part(3)))) * lift;
    W x = {};
#pragma unroll
    for (int j = 0; j < kRows; ++j) {  // A lane goes on past its own turn, since a branch is slow.
      const W solved = FromLane(rest * factor, j);
      rest = PlusProduct(rest, diagonal[j][lane_] * -lift, solved);
      if (lane_ == j) x = solved;
    }
    Posted(mine, side).Post(x, 1);
    if (row < p_.order) Given(row, side) = As<T>(x * p_.alpha);
  }

 private:
  int Column(int term) const { return kShares * term + share_; }
  int Within(int row) const { return min(row, p_.order - 1); }

  // Of this thread's share of a tile. What is read above the diagonal is never used.
  W Entry(int i, int j, int term) const {
    const Index place =
        Within(kRows * i + row_) * p_.row_stride + Within(kRows * j + Column(term)) * p_.col_stride;
    const W x = As<W>(static_cast<const T*>(p_.triangle)[place]);
    return p_.conjugate ? Conj(x) : x;
  }

  T& Given(int row, int side) const {
    return static_cast<T*>(p_.sides)[Within(row) * p_.entry_stride + side * p_.side_stride];
  }

  Letter<W>& Posted(int tile, int side) const {
    return static_cast<Letter<W>*>(p_.board)[(tile * p_.count + side) * kRows + lane_];
  }

  const FewSides& p_;
  const int lane_, warp_, row_, share_;
};

#define DISTLINALG_FEW_SIDES_KERNEL(letter, T)                         \
  extern "C" __global__ void __launch_bounds__(FewSides::kThreads)     \
      SubstituteFewSides##letter(const __grid_constant__ FewSides p) { \
    SubstitutionBlock<T>(p).Run();                                     \
  }
DISTLINALG_FOR_TYPES(DISTLINALG_FEW_SIDES_KERNEL)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_FEW_SUBSTITUTE_CUH_
