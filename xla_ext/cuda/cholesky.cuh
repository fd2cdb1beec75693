// The Cholesky factorization of one real tile, in one launch and in double precision.
//
// Each block of threads finishes one patch of L, left-looking, as soon as the patches that it needs
// have been written. Blocks draw their patches column by column, so none waits for one that has not
// begun. A patch on the diagonal goes with its left neighbour, which leaves one message to a step.
#ifndef XLA_EXT_CUDA_CHOLESKY_CUH_
#define XLA_EXT_CUDA_CHOLESKY_CUH_

#include "xla_ext/cuda/mma.cuh"
#include "xla_ext/cuda/operands.h"

namespace distlinalg {

using Patch = double[Cholesky::kSide][Cholesky::kSide + 2];
__shared__ __align__(16) Patch cholesky_patches[4];

template <typename R, bool kByColumns>
class CholeskyBlock {
  static constexpr int kSide = Cholesky::kSide, kEach = kSide * kSide / Cholesky::kThreads;
  // A warp has a quarter of a patch. Sums are compensated, since they may cancel most of A.
  struct Sums {
    double2 high[4], low[4];
  };

 public:
  explicit CholeskyBlock(const Cholesky& p) : p_(p), t_(threadIdx.x) {}

  void Run() {
    Patch &own = cholesky_patches[0], &corner = cholesky_patches[1], &left = cholesky_patches[2],
          &right = cholesky_patches[3];
    __shared__ double reciprocals[kSide];
    __shared__ int ticket;
    if (t_ == 0) ticket = atomicAdd(p_.progress + 2 * p_.Patches(), 1);
    __syncthreads();
    // The first ticket is for the first diagonal patch, which has no neighbour.
    int i = ticket, j = i == 0 ? -1 : 0;
    while (i >= p_.Patches()) i += ++j + 1 - p_.Patches();
    const bool diagonal = i == j + 1;
    R next[2][kEach];
    if (j >= 0) Fetch(next[0], i, j), Put(next[0], own);
    if (diagonal) Fetch(next[1], i, i), Put(next[1], corner);

    Sums sums = {}, squares = {};
    for (int k = 0, ready = 0; k < j; ++k) {
      if (k >= ready) ready = Await(i, j, k + 1);
      Fetch(next[0], i, k), Fetch(next[1], j, k);
      __syncthreads();
      Put(next[0], left), Put(next[1], right);
      __syncthreads();
      Multiply(left, right, sums);
      if (diagonal) Multiply(left, left, squares);
    }
    __syncthreads();
    if (j >= 0) {
      Subtract(sums, own);
      Await(p_.Patches() + j, p_.Patches() + j, 1);
      Fetch(next[0], j, j), Put(next[0], right);
      __syncthreads();
      if (t_ < kSide) Substitute(right, reciprocals, own);
      __syncthreads();
      if (diagonal) Multiply(own, own, squares), Subtract(squares, corner);
      __syncthreads();
    }
    // The first warp goes on, while the others write.
    if (t_ < kSide && diagonal) Factor(corner, left, i * kSide), Publish(corner, i, i);
    if (t_ / kSide == 1 && j >= 0) Publish(own, i, j);
  }

 private:
  R& At(int row, int col) const {
    return static_cast<R*>(p_.matrix)[kByColumns ? row + col * p_.ld : row * p_.ld + col];
  }

  // Calls f(row, col) for entry e of a patch, in the order of memory.
  template <typename F>
  void Place(int e, F f) const {
    kByColumns ? f(e % kSide, e / kSide) : f(e / kSide, e % kSide);
  }

  // The matrix goes on as the identity.
  void Fetch(R (&x)[kEach], int i, int j) const {
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      Place(t_ + k * Cholesky::kThreads, [&](int row, int col) {
        row += i * kSide, col += j * kSide;
        x[k] = row < p_.order && col <= row ? __ldcg(&At(row, col)) : row == col;
      });
    }
  }

  void Put(const R (&x)[kEach], Patch& to) const {
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      Place(t_ + k * Cholesky::kThreads, [&](int row, int col) { to[row][col] = x[k]; });
    }
  }

  // By one warp.
  void Publish(const Patch& x, int i, int j) const {
    __syncwarp();
#pragma unroll 8
    for (int e = t_ % kSide; e < kSide * kSide; e += kSide) {
      Place(e, [&](int row, int col) {
        const int r = i * kSide + row, c = j * kSide + col;
        if (r < p_.order && c <= r) At(r, c) = x[row][col];
      });
    }
    __syncwarp();
    if (t_ % kSide > 0) return;
    int* count = p_.progress + (i == j ? p_.Patches() + i : i);
    asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(count) : "memory");
  }

  // Until two counts have come so far. Gives the smaller.
  int Await(int i, int j, int count) const {
    __shared__ int found[2];
    if (t_ < 2) {
      int now;
      do {
        asm volatile("ld.acquire.gpu.global.s32 %0, [%1];"
                     : "=r"(now)
                     : "l"(p_.progress + (t_ ? i : j))
                     : "memory");
      } while (now < count);
      found[t_] = now;
    }
    __syncthreads();
    return min(found[0], found[1]);
  }

  double2& Piece(Patch& x, int row, int col) const {
    return reinterpret_cast<double2*>(&x[8 * row + t_ % 32 / 4][8 * col])[t_ % 4];
  }

  // sums += a b^T
  void Multiply(Patch& a, Patch& b, Sums& sums) const {
#pragma unroll
    for (int e = 0; e < kSide / 8 * 4; ++e) {
      const int k = e / 4, row = t_ / 64 * 2 + e / 2 % 2, col = t_ / 32 % 2 * 2 + e % 2;
      sums.low[e % 4] = AddProduct(sums.low[e % 4], Piece(a, row, k), Piece(b, col, k));
    }
    const auto carry = [](double& high, double& low) {
      const double sum = high + low;
      low -= sum - high, high = sum;
    };
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      carry(sums.high[e].x, sums.low[e].x), carry(sums.high[e].y, sums.low[e].y);
    }
  }

  void Subtract(const Sums& sums, Patch& x) const {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      double2& y = Piece(x, t_ / 64 * 2 + e / 2, t_ / 32 % 2 * 2 + e % 2);
      y = {y.x - sums.high[e].x - sums.low[e].x, y.y - sums.high[e].y - sums.low[e].y};
    }
  }

  // b = b l^-T, with a lane to a row. It is rounded as the other blocks will read it.
  void Substitute(const Patch& l, double* reciprocals, Patch& b) const {
    reciprocals[t_] = 1 / l[t_][t_];
    __syncwarp();
    double x[kSide];
#pragma unroll
    for (int j = 0; j < kSide; ++j) x[j] = b[t_][j];
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      x[j] *= reciprocals[j], b[t_][j] = static_cast<R>(x[j]);
#pragma unroll
      for (int k = j + 1; k < kSide; ++k) x[k] -= l[k][j] * x[j];
    }
  }

  // With a lane to a row. Each keeps its own pivot up to date, which no column then waits for.
  void Factor(Patch& a, Patch& columns, int first) const {
    double x[kSide], pivot = a[t_][t_];
#pragma unroll
    for (int j = 0; j < kSide; ++j) x[j] = a[t_][j];
#pragma unroll
    for (int j = 0; j < kSide - 1; ++j) {
      x[j] *= rsqrt(__shfl_sync(~0u, pivot, j));
      if (t_ > j) pivot -= x[j] * x[j];
      columns[j][t_] = a[t_][j] = x[j];
      __syncwarp();
#pragma unroll
      for (int k = j + 1; k < kSide - 1; ++k) x[k] -= x[j] * columns[j][k];
    }
    a[t_][t_] = sqrt(pivot);
    const int failed = __ffs(__ballot_sync(~0u, !(pivot > 0) && first + t_ < p_.order));
    if (t_ == 0 && (first == 0 || (failed && __ldcg(p_.info) == 0))) {
      *p_.info = failed ? first + failed : 0;
    }
  }

  const Cholesky& p_;
  const int t_;
};

#define DISTLINALG_CHOLESKY_KERNEL(letter, R)                                     \
  extern "C" __global__ void __launch_bounds__(Cholesky::kThreads, 3)             \
      FactorCholesky##letter(const __grid_constant__ Cholesky p) {                \
    p.lower ? CholeskyBlock<R, true>(p).Run() : CholeskyBlock<R, false>(p).Run(); \
  }
DISTLINALG_CHOLESKY_KERNEL(S, float)
DISTLINALG_CHOLESKY_KERNEL(D, double)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_CHOLESKY_CUH_
