// Substitution with a real triangle on tensor cores, in double precision.
//
// A warp holds 8 right-hand sides in registers, as columns. A step solves for 8
// entries and subtracts their terms from the rest, while the triangle's next 8 columns are fetched.
#ifndef XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_
#define XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_

#include "xla_ext/cuda/mma.cuh"
#include "xla_ext/cuda/operands.h"

namespace distlinalg {

// Only so many `warps` of a block have sides. All help to fetch.
template <typename R>
void SubstituteOnTensorCores(const Substitution& p, int warps) {
  constexpr int kOrder = Substitution::kTensorOrder, kTiles = kOrder / 16;
  __shared__ __align__(16) double columns[2][kOrder][8], reciprocals[kOrder], heads[kOrder][2];
  const int t = threadIdx.x, lane = t % 32, pair = 2 * (t % 4);
  const Index first_side = Index{blockIdx.x} * 8 * warps + t / 32 * 8;
  const int sides = t / 32 < warps ? min(p.count - first_side, Index{8}) : 0;
  const R* triangle = static_cast<const R*>(p.triangle);
  R* b = static_cast<R*>(p.sides) + first_side * p.side_stride;

  // What is read above the diagonal is never used.
  R next[8] = {};
  const R* source = triangle + t / 8 * p.row_stride + t % 8 * p.col_stride;
  auto fetch = [&](int first) {
    const int rows = first + t % 8 < p.order ? p.order - first - t / 8 : 0;
    const R* from = source;
#pragma unroll
    for (int i = 0; i < 8; ++i, from += 32 * p.row_stride) {
      if (32 * i < rows) next[i] = *from;
    }
    source += 8 * (p.row_stride + p.col_stride);
  };
  fetch(0);
  Tall x[kTiles];  // from the diagonal on: shifting keeps it in registers
  const R* given = b + lane / 4 * p.entry_stride + pair * p.side_stride;
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i, given += 8 * p.entry_stride) {
    const int count = 8 * i + lane / 4 < p.order ? sides - pair : 0;
    (i % 2 ? x[i / 2].lower : x[i / 2].upper) = {count > 0 ? given[0] : 0,
                                                 count > 1 ? given[p.side_stride] : 0};
  }
  reciprocals[t] = t < p.order && !p.unit ? 1.0 / triangle[t * (p.row_stride + p.col_stride)] : 1;

  // A lane solves for the 8 entries of one side, and keeps two.
  b += lane / 4 * p.side_stride + pair * p.entry_stride;
  const int length = lane / 4 < sides ? p.order - pair : 0;
  auto* head = reinterpret_cast<double (*)[8]>(heads[t - lane]);
#pragma unroll 1
  for (int start = 0; start < p.order; start += 16) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int first = start + 8 * half;
      double (*l)[8] = columns[half];
#pragma unroll
      for (int i = 0; i < 8; ++i) l[t / 8 + 32 * i][t % 8] = next[i];
      __syncthreads();
      fetch(first + 8);
      if (sides <= 0) continue;
      const double2 own = half ? x[0].lower : x[0].upper;
      head[pair][lane / 4] = own.x, head[pair + 1][lane / 4] = own.y;
      __syncwarp();
      double y[8];
      double2 solved;
#pragma unroll
      for (int j = 0; j < 8; ++j) y[j] = head[lane / 4][j];
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        y[j] *= reciprocals[first + j];
#pragma unroll
        for (int i = j + 1; i < 8; ++i) y[i] -= l[i][j] * y[j];
        if (j / 2 <= t % 4) (j % 2 ? solved.y : solved.x) = -y[j];
      }
      if (first < length) b[0] = -p.alpha * solved.x;
      if (first + 1 < length) b[p.entry_stride] = -p.alpha * solved.y;
      b += 8 * p.entry_stride;
      const auto piece = [&](int row) { return reinterpret_cast<const double2*>(l[row])[lane]; };
#pragma unroll
      for (int i = half; i < kTiles; ++i) {
        if (i % 4 == 0 && start + 16 * i >= p.order) break;
        const int row = 16 * i - 8 * half;
        x[i - half] = AddProduct(x[i], {piece(row), piece(row + 8)}, solved);
      }
    }
  }
}

#define DISTLINALG_SUBSTITUTE_KERNEL(letter, R)                               \
  extern "C" __global__ void __launch_bounds__(Substitution::kTensorOrder, 1) \
      SubstituteOnTensorCores##letter(Substitution p, int warps) {            \
    SubstituteOnTensorCores<R>(p, warps);                                     \
  }
DISTLINALG_SUBSTITUTE_KERNEL(S, float)
DISTLINALG_SUBSTITUTE_KERNEL(D, double)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_
