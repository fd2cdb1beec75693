// Substitution with a real triangle on tensor cores, in double precision.
//
// A warp holds 8 right-hand sides in registers, with four lanes to each. A step solves for 8
// entries and subtracts their terms from the rest, while the triangle's next 8 columns are fetched.
#ifndef XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_
#define XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_

#include "xla_ext/cuda/mma.cuh"
#include "xla_ext/cuda/operands.h"

namespace distlinalg {

// Only so many `warps` of a block have sides. All help to fetch.
template <typename R>
void SubstituteOnTensorCores(const Substitution& p, int warps) {
  constexpr int kOrder = Substitution::kTensorOrder, kTiles = kOrder / 8;
  __shared__ __align__(16) double columns[2][kOrder][8], reciprocals[kOrder];
  const int t = threadIdx.x, lane = t % 32, pair = 2 * (t % 4);
  const Index side = Index{blockIdx.x} * 8 * warps + t / 4;
  const int length = t / 32 < warps && side < p.count ? p.order - pair : 0;
  const R* triangle = static_cast<const R*>(p.triangle);
  R* b = static_cast<R*>(p.sides) + side * p.side_stride + pair * p.entry_stride;

  // What is read above the diagonal is never used.
  R next[8] = {};
  auto fetch = [&](int first) {
    const int row = first + t / 8, col = first + t % 8;
    const R* from = triangle + row * p.row_stride + col * p.col_stride;
#pragma unroll
    for (int i = 0; i < 8; ++i, from += 32 * p.row_stride) {
      if (max(row + 32 * i, col) < p.order) next[i] = *from;
    }
  };
  fetch(0);
  double2 x[kTiles];  // from the diagonal on: shifting keeps it in registers
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
    x[i] = {8 * i < length ? b[8 * i * p.entry_stride] : 0,
            8 * i + 1 < length ? b[(8 * i + 1) * p.entry_stride] : 0};
  }
  reciprocals[t] = t < p.order && !p.unit ? 1.0 / triangle[t * (p.row_stride + p.col_stride)] : 1;

#pragma unroll 1
  for (int first = 0; first < p.order; first += 8) {
    double (*l)[8] = columns[first / 8 % 2];
#pragma unroll
    for (int i = 0; i < 8; ++i) l[t / 8 + 32 * i][t % 8] = next[i];
    __syncthreads();
    fetch(first + 8);
    if (t / 32 >= warps) continue;
    double y[8];
    double2 solved;
#pragma unroll
    for (int j = 0; j < 8; ++j) y[j] = __shfl_sync(~0u, j % 2 ? x[0].y : x[0].x, j / 2, 4);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      y[j] *= reciprocals[first + j];
#pragma unroll
      for (int i = j + 1; i < 8; ++i) y[i] -= l[i][j] * y[j];
      if (j / 2 <= t % 4) (j % 2 ? solved.y : solved.x) = -y[j];
    }
    if (first < length) b[first * p.entry_stride] = -p.alpha * solved.x;
    if (first + 1 < length) b[(first + 1) * p.entry_stride] = -p.alpha * solved.y;
#pragma unroll
    for (int i = 1; i < kTiles; ++i) {
      if (i % 4 == 0 && first + 8 * i >= p.order) break;
      x[i - 1] = AddProduct(x[i], solved, reinterpret_cast<const double2*>(l[8 * i])[lane]);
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
