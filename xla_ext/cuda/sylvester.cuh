// Substitutes in Sylvester equations by antidiagonals, from the bottom left corner on.
//
// A launch solves for one antidiagonal of patches, each in a block with a thread to an entry.
// Within a patch, each step solves for one antidiagonal of the triangles' diagonal blocks.
#ifndef XLA_EXT_CUDA_SYLVESTER_CUH_
#define XLA_EXT_CUDA_SYLVESTER_CUH_

#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

template <typename T>
struct OnChip {
  T& operator()(int i, int j) { return entries[i][j]; }

  T entries[SylvesterWave::kSide][SylvesterWave::kSide + 1];
};

template <typename W>
struct Patch {
  OnChip<W> a, b, x, ax;
  OnChip<double> rows, cols;
  bool discrete;
  // For a and for b: where each diagonal block begins, and how many there are.
  int firsts[2][SylvesterWave::kSide + 1], counts[2];
};

// Where patch k begins. That is one row later if it would cut a 2x2 block.
template <typename T>
int PatchEdge(RowMajor<const T> t, int k) {
  const int row = k * SylvesterWave::kStride;
  return row >= t.ld ? t.ld : row + (row > 0 && !IsZero(t(row, row - 1)));
}

// Lists the diagonal blocks, and counts them.
template <typename W>
int FindBlocks(OnChip<W>& t, int order, int* firsts) {
  int count = 0;
  for (int k = 0; k < order; k += 1 + (k + 1 < order && !IsZero(t(k + 1, k)))) firsts[count++] = k;
  firsts[count] = order;
  return count;
}

template <typename W>
void SolvePatch(Patch<W>& p, int i, int j, int height, int width) {
  if (i < 2 && j == 0) p.counts[i] = FindBlocks(i ? p.b : p.a, i ? width : height, p.firsts[i]);
  __syncthreads();
  const int *tops = p.firsts[0], *lefts = p.firsts[1], last = p.counts[0] - 1;
  const bool inside = i < height && j < width;
  int row = 0, col = 0;  // of this entry's block
  while (inside && tops[row + 1] <= i) ++row;
  while (inside && lefts[col + 1] <= j) ++col;
  const int turn = inside ? last - row + col : -1;

  for (int step = 0; step < last + p.counts[1]; ++step) {
    if (step == turn && i == tops[row] && j == lefts[col]) {
      const int tall = tops[row + 1] - i, wide = lefts[col + 1] - j;
      if (tall == 1) {
        wide == 1 ? SolveBlock<1, 1, W>(p, i, j) : SolveBlock<1, 2, W>(p, i, j);
      } else {
        wide == 1 ? SolveBlock<2, 1, W>(p, i, j) : SolveBlock<2, 2, W>(p, i, j);
      }
    }
    __syncthreads();
    // A zero passes nothing on, not even a NaN.
    if (step <= turn && step >= col) {
      for (int k = tops[row + turn - step]; k < tops[row + turn - step + 1]; ++k) {
        if (!IsZero(p.x(k, j))) p.ax(i, j) = p.ax(i, j) + p.a(i, k) * p.x(k, j);
      }
    }
    if (p.discrete) __syncthreads();
    if (step < turn && step >= last - row) {
      for (int k = lefts[col + step - turn]; k < lefts[col + step - turn + 1]; ++k) {
        if (!IsZero(p.b(k, j))) p.x(i, j) = p.x(i, j) - (p.discrete ? p.ax : p.x)(i, k) * p.b(k, j);
      }
    }
    __syncthreads();
  }
}

template <typename T>
void SolveWave(const SylvesterWave& wave) {
  using W = Wide<T>;
  __shared__ Patch<W> p;
  const Equations& e = wave.equations;
  const Index member = blockIdx.x / wave.length, m = e.m, n = e.n;
  const RowMajor<const T> a{static_cast<const T*>(e.a) + member * m * m, m};
  const RowMajor<const T> b{static_cast<const T*>(e.b) + member * n * n, n};
  const RowMajor<const Real<T>> rows{static_cast<const Real<T>*>(e.rows) + member * m * 2, 2};
  const RowMajor<const Real<T>> cols{static_cast<const Real<T>*>(e.cols) + member * n * 2, 2};
  const RowMajor<T> result{static_cast<T*>(e.x) + member * m * n, n};
  const RowMajor<W> x{static_cast<W*>(wave.x) + member * m * n, n};
  const RowMajor<W> y{static_cast<W*>(wave.y) + member * m * n, n};

  const int down = wave.row + blockIdx.x % wave.length, across = down - wave.row + wave.col;
  const int top = PatchEdge(a, down), height = PatchEdge(a, down + 1) - top;
  const int left = PatchEdge(b, across), width = PatchEdge(b, across + 1) - left;
  const int i = threadIdx.x / wave.kSide, j = threadIdx.x % wave.kSide;
  const bool inside = i < height && j < width;
  if (i < height && j < height) p.a(i, j) = As<W>(a(top + i, top + j));
  if (i < width && j < width) p.b(i, j) = As<W>(b(left + i, left + j));
  if (i < height && j < 2) p.rows(i, j) = rows(top + i, j);
  if (i < width && j < 2) p.cols(i, j) = cols(left + i, j);
  if (threadIdx.x == 0) p.discrete = e.discrete;
  if (inside) {
    W below{}, rest = As<W>(result(top + i, left + j));
#pragma unroll 8
    for (int k = m - 1; k >= top + height; --k) {
      const W factor = x(k, left + j), sum = below + As<W>(a(top + i, k)) * factor;
      below = IsZero(factor) ? below : sum;
    }
#pragma unroll 8
    for (int k = 0; k < left; ++k) {
      const W factor = As<W>(b(k, left + j)), sum = rest - y(top + i, k) * factor;
      rest = IsZero(factor) ? rest : sum;
    }
    p.ax(i, j) = below, p.x(i, j) = rest;
  }
  __syncthreads();
  SolvePatch(p, i, j, height, width);
  if (!inside) return;
  x(top + i, left + j) = p.x(i, j), result(top + i, left + j) = As<T>(p.x(i, j));
  if (e.discrete) y(top + i, left + j) = p.ax(i, j);
}

#define DISTLINALG_SYLVESTER_KERNEL(letter, T) \
  extern "C" __global__ void SolveSylvesterWave##letter(SylvesterWave wave) { SolveWave<T>(wave); }
DISTLINALG_FOR_TYPES(DISTLINALG_SYLVESTER_KERNEL)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_SYLVESTER_CUH_
