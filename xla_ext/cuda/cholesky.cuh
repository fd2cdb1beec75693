// The Cholesky factorization of one real tile, in one launch and in double precision.
//
// Each block of threads finishes one patch of L, left-looking, as soon as the patches that it needs
// are on the board. Blocks draw their patches column by column, so none waits for one that has not
// begun. A patch on the diagonal goes with its left neighbour, which leaves one message to a step.
//
// No entry is posted with all bits set. So a reader can tell that it has come, with no fence.
#ifndef XLA_EXT_CUDA_CHOLESKY_CUH_
#define XLA_EXT_CUDA_CHOLESKY_CUH_

#include "xla_ext/cuda/mma.cuh"
#include "xla_ext/cuda/operands.h"

namespace distlinalg {

template <typename R>
class CholeskyBlock {
  static constexpr int kSide = Cholesky::kSide, kPieces = kSide / 8;  // A piece is 8 x 8.
  using Patch = double[kSide][kSide + 2];
  // A warp has a quarter of a patch. Sums are compensated, since they may cancel most of A.
  struct Sums {
    Tall high[2], low[2];
  };

 public:
  explicit CholeskyBlock(const Cholesky& p)
      : p_(p), t_(threadIdx.x), top_(t_ / 64 * 2), left_(t_ / 32 % 2 * 2) {}

  void Run() {
    // `columns` is a diagonal patch of L, transposed, with the reciprocals of its diagonal.
    __shared__ __align__(16) Patch own, corner, columns;
    __shared__ int ticket;
    if (t_ == 0) ticket = atomicAdd(reinterpret_cast<int*>(Posted(p_.Patches(), 0, 0)), 1) + 1;
    __syncthreads();
    // The first ticket is for the first diagonal patch, which has no neighbour.
    int i = ticket, j = i == 0 ? -1 : 0;
    while (i >= p_.Patches()) i += ++j + 1 - p_.Patches();
    const bool diagonal = i == j + 1;
    if (j >= 0) Load(own, i, j);
    if (diagonal) Load(corner, i, i);

    Sums sums = {}, squares = {};
    double2 a[2 * kPieces], b[2 * kPieces];
    for (int k = 0; k < j; ++k) {
      Peek(a, Posted(i, k, top_)), Peek(b, Posted(j, k, left_));
      Await(b, Posted(j, k, left_)), Await(a, Posted(i, k, top_));
      Multiply(a, b, sums);
      if (!diagonal) continue;
      Peek(b, Posted(i, k, left_)), Await(b, Posted(i, k, left_));
      Multiply(a, b, squares);
    }
    __syncthreads();
    if (j >= 0) {
      Subtract(sums, own);
      double2 strip[kPieces];
      while (!Read(strip, Posted(j, j, t_ / 32))) continue;
      for (int e = 0; e < kPieces; ++e) Piece(columns, t_ / 32, e) = strip[e];
      __syncthreads();
      if (t_ < kSide) Substitute(columns, own);
      __syncthreads();
      Post(own, i, j);
    }
    if (diagonal) {
      if (j >= 0) {
#pragma unroll
        for (int e = 0; e < 2 * kPieces; ++e) {
          a[e] = Piece(own, top_ + e / kPieces, e % kPieces);
          b[e] = Piece(own, left_ + e / kPieces, e % kPieces);
        }
        Multiply(a, b, squares), Subtract(squares, corner);
      }
      __syncthreads();
      const double pivot = t_ < kSide ? Factor(corner, columns) : 0;
      __syncthreads();
      Post(columns, i, i);
      __syncthreads();
      if (t_ < kSide) Finish(pivot, i * kSide + t_), columns[t_][t_] = sqrt(pivot);
      __syncthreads();
      EachEntry(i, i, [&](R& x, int row, int col) { x = columns[col][row]; });
    }
    if (j >= 0) EachEntry(i, j, [&](R& x, int row, int col) { x = own[row][col]; });
  }

 private:
  // Calls f(entry, row, col) for those of a patch that lie in the triangle, in the order of memory.
  template <typename F, typename Otherwise>
  void EachEntry(int i, int j, F f, Otherwise otherwise) const {
    R* corner = static_cast<R*>(p_.matrix) + (p_.lower ? i + j * p_.ld : j + i * p_.ld) * kSide;
#pragma unroll
    for (int line = t_ / kSide, e = 0; e < kSide; e += Cholesky::kThreads / kSide) {
      const int row = p_.lower ? t_ % kSide : line + e, col = p_.lower ? line + e : t_ % kSide;
      if (i * kSide + row < p_.order && (j < i || col <= row)) {
        f(corner[t_ % kSide + (line + e) * p_.ld], row, col);
      } else {
        otherwise(row, col);
      }
    }
  }
  template <typename F>
  void EachEntry(int i, int j, F f) const {
    EachEntry(i, j, f, [](int, int) {});
  }

  // The matrix goes on as the identity.
  void Load(Patch& to, int i, int j) const {
    EachEntry(
        i, j, [&](R& x, int row, int col) { to[row][col] = x; },
        [&](int row, int col) { to[row][col] = i == j && row == col; });
  }

  double2& Piece(Patch& x, int row, int col) const {
    return reinterpret_cast<double2*>(&x[8 * row + t_ % 32 / 4][8 * col])[t_ % 4];
  }

  // Where a patch lies on the board, from this row of pieces on.
  double2* Posted(int i, int j, int row) const {
    return static_cast<double2*>(p_.board) + ((p_.Before(i) + j) * kPieces + row) * kPieces * 32;
  }

  static bool Missing(double x) { return __double2hiint(x) == -1; }

  void Post(Patch& x, int i, int j) const {
#pragma unroll
    for (int e = 0; e < kPieces; ++e) {
      const double2 y = Piece(x, t_ / 32, e);
      asm volatile("st.relaxed.gpu.global.v2.f64 [%0], {%1, %2};" ::"l"(Posted(i, j, t_ / 32) +
                                                                        32 * e + t_ % 32),
                   "d"(Missing(y.x) ? nan("") : y.x), "d"(Missing(y.y) ? nan("") : y.y));
    }
  }

  // Through this multiprocessor's cache, which may still hold what is missing.
  template <int kCount>
  void Peek(double2 (&x)[kCount], const double2* from) const {
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      asm volatile("ld.relaxed.cta.global.v2.f64 {%0, %1}, [%2];"
                   : "=d"(x[e].x), "=d"(x[e].y)
                   : "l"(from + 32 * e + t_ % 32));
    }
  }

  // Past that cache. Says whether all have come, to the whole warp.
  template <int kCount>
  bool Read(double2 (&x)[kCount], const double2* from) const {
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      asm volatile("ld.relaxed.gpu.global.v2.f64 {%0, %1}, [%2];"
                   : "=d"(x[e].x), "=d"(x[e].y)
                   : "l"(from + 32 * e + t_ % 32));
    }
    return Complete(x);
  }

  template <int kCount>
  static bool Complete(const double2 (&x)[kCount]) {
    bool missing = false;
#pragma unroll
    for (const double2& y : x) missing |= Missing(y.x) | Missing(y.y);
    return !__any_sync(~0u, missing);
  }

  // Most blocks are waiting here at any time, so they ask for one entry alone.
  void Await(double2 (&x)[2 * kPieces], const double2* from) const {
    if (Complete(x)) return;
    while (Missing(static_cast<const volatile double2*>(from)->x)) continue;
    while (!Read(x, from)) continue;
  }

  // sums += a b^T
  static void Multiply(const double2* a, const double2* b, Sums& sums) {
#pragma unroll
    for (int e = 0; e < 2 * kPieces; ++e) {
      const int k = e / 2, col = e % 2;
      sums.low[col] = AddProduct(sums.low[col], {a[k], a[kPieces + k]}, b[col * kPieces + k]);
    }
    const auto carry = [](double2& high, double2& low) {
      const double2 sum{high.x + low.x, high.y + low.y};
      low = {low.x - (sum.x - high.x), low.y - (sum.y - high.y)}, high = sum;
    };
#pragma unroll
    for (int col = 0; col < 2; ++col) {
      carry(sums.high[col].upper, sums.low[col].upper);
      carry(sums.high[col].lower, sums.low[col].lower);
    }
  }

  void Subtract(const Sums& sums, Patch& x) const {
    const auto take = [](double2& y, double2 high, double2 low) {
      y = {y.x - high.x - low.x, y.y - high.y - low.y};
    };
#pragma unroll
    for (int col = 0; col < 2; ++col) {
      take(Piece(x, top_, left_ + col), sums.high[col].upper, sums.low[col].upper);
      take(Piece(x, top_ + 1, left_ + col), sums.high[col].lower, sums.low[col].lower);
    }
  }

  // b = b l^-T, with a lane to a row.
  void Substitute(const Patch& columns, Patch& b) const {
    double x[kSide];
#pragma unroll
    for (int j = 0; j < kSide; ++j) x[j] = b[t_][j];
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      x[j] *= columns[j][j];
#pragma unroll
      for (int k = j + 1; k < kSide; ++k) x[k] -= columns[j][k] * x[j];
    }
#pragma unroll
    for (int j = 0; j < kSide; ++j) b[t_][j] = x[j];
  }

  // With a lane to a row. Each keeps its own pivot up to date, which no column then waits for.
  double Factor(const Patch& a, Patch& columns) const {
    double x[kSide], pivot = a[t_][t_], scale = rsqrt(a[0][0]);
#pragma unroll
    for (int j = 0; j < kSide; ++j) x[j] = a[t_][j];
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      x[j] *= scale, columns[j][t_] = t_ == j ? scale : x[j];
      if (j + 1 == kSide) break;
      if (t_ > j) pivot -= x[j] * x[j];
      scale = rsqrt(__shfl_sync(~0u, pivot, j + 1));
      __syncwarp();
#pragma unroll
      for (int k = j + 1; k < kSide - 1; ++k) x[k] -= x[j] * columns[j][k];
    }
    return pivot;
  }

  // `info` begins as zero, and gets the least row that fails.
  void Finish(double pivot, int row) const {
    if (pivot > 0 || row >= p_.order) return;
    const int info = p_.rows_before + row + 1;
    if (atomicCAS(p_.info, 0, info) != 0) atomicMin(p_.info, info);
  }

  const Cholesky& p_;
  const int t_, top_, left_;  // this thread, and its warp's first pieces
};

#define DISTLINALG_CHOLESKY_KERNEL(letter, R)                         \
  extern "C" __global__ void __launch_bounds__(Cholesky::kThreads, 2) \
      FactorCholesky##letter(const __grid_constant__ Cholesky p) {    \
    CholeskyBlock<R>(p).Run();                                        \
  }
DISTLINALG_CHOLESKY_KERNEL(S, float)
DISTLINALG_CHOLESKY_KERNEL(D, double)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_CHOLESKY_CUH_
