// Substitution with a real triangle on tensor cores, in double precision.
//
// A warp holds 8 right-hand sides in registers, with four lanes to each. A step solves for 8
// entries and subtracts their terms from the rest, while the triangle's next columns are fetched.
#ifndef XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_
#define XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_

#include "xla_ext/cuda/barrier.cuh"
#include "xla_ext/cuda/mma.cuh"
#include "xla_ext/cuda/operands.h"

namespace distlinalg {

// Only so many `warps` of a block have sides. All help to fetch.
template <typename R>
void SubstituteOnTensorCores(const Substitution& p, int warps) {
  constexpr int kOrder = Substitution::kTensorOrder, kTiles = kOrder / 8;
  constexpr int kStages = Substitution::kStages;
  extern __shared__ __align__(16) char stages[];
  __shared__ double reciprocals[kOrder];
  const auto stage = [](int first) {
    return reinterpret_cast<R(*)[8]>(stages) + first / 8 % kStages * kOrder;
  };
  const int t = threadIdx.x, lane = t % 32, pair = 2 * (t % 4);
  const Index side = Index{blockIdx.x} * 8 * warps + t / 4;
  const int length = t / 32 < warps && side < p.count ? p.order - pair : 0;
  const R* triangle = static_cast<const R*>(p.triangle);
  R* b = static_cast<R*>(p.sides) + side * p.side_stride + pair * p.entry_stride;

  // What is read above the diagonal is never used, and nor is what a stage holds past the order.
  const R* source = triangle + t / 8 * p.row_stride + t % 8 * p.col_stride;
  auto fetch = [&](int first) {
    const unsigned to = SharedAddress(stage(first)[0] + t);
    const int rows = first + t % 8 < p.order ? p.order - first - t / 8 : 0;
    const R* from = source;
#pragma unroll
    for (int i = 0; i < kOrder; i += 32, from += 32 * p.row_stride) {
      asm volatile(
          "{ .reg .pred p; setp.lt.s32 p, %3, %4; @p cp.async.ca.shared.global [%0], [%1], %2; }" ::
              "r"(to + 8 * i * int{sizeof(R)}),
          "l"(from), "n"(sizeof(R)), "r"(i), "r"(rows));
    }
    source += 8 * (p.row_stride + p.col_stride);
    asm volatile("cp.async.commit_group;");
  };
  for (int i = 0; i < kStages - 1; ++i) fetch(8 * i);
  double2 x[kTiles];  // from the diagonal on: shifting keeps it in registers
#pragma unroll
  for (int i = 0; i < kTiles; ++i) {
    x[i] = {8 * i < length ? b[8 * i * p.entry_stride] : 0,
            8 * i + 1 < length ? b[(8 * i + 1) * p.entry_stride] : 0};
  }
  reciprocals[t] = t < p.order && !p.unit ? 1.0 / triangle[t * (p.row_stride + p.col_stride)] : 1;

#pragma unroll 1
  for (int first = 0; first < p.order; first += 8) {
    const R(*l)[8] = stage(first);
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    __syncthreads();
    fetch(first + 8 * (kStages - 1));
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
    if (first < length) b[0] = -p.alpha * solved.x;
    if (first + 1 < length) b[p.entry_stride] = -p.alpha * solved.y;
    b += 8 * p.entry_stride;
#pragma unroll
    for (int i = 1; i < kTiles; ++i) {
      if (i % 4 == 0 && first + 8 * i >= p.order) break;
      struct alignas(2 * sizeof(R)) Pair {
        R x, y;
      };
      const Pair below = reinterpret_cast<const Pair*>(l[8 * i])[lane];
      x[i - 1] = AddProduct(x[i], solved, {below.x, below.y});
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
