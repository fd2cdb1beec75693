// Substitution with a small real triangle, and a thread to each right-hand side.
#ifndef XLA_EXT_CUDA_SUBSTITUTE_CUH_
#define XLA_EXT_CUDA_SUBSTITUTE_CUH_

#include "xla_ext/cuda/operands.h"

namespace distlinalg {

template <typename R>
void Substitute(const Substitution& p) {
  constexpr int kOrder = Substitution::kOrder, kPhase = 16;
  __shared__ __align__(16) R below[kOrder][kOrder];  // [j][d] is l(j + d, j)
  const Index side = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  const R* l = static_cast<const R*>(p.triangle);
  R* b = static_cast<R*>(p.sides) + side * p.side_stride;
  R x[kOrder];  // from entry j on: shifting keeps it in registers without unrolling over j
#pragma unroll
  for (int d = 0; d < kOrder; ++d) x[d] = side < p.count && d < p.order ? b[d * p.entry_stride] : 0;
#pragma unroll 16
  for (int at = threadIdx.x; at < kOrder * kOrder; at += Substitution::kThreads) {
    const int d = at % kOrder, j = at / kOrder;
    const bool given = j + d < p.order && d >= p.unit;
    below[j][d] = given ? l[(j + d) * p.row_stride + j * p.col_stride] : d == 0;
  }
  __syncthreads();
  if (threadIdx.x < kOrder) below[threadIdx.x][0] = 1 / below[threadIdx.x][0];
  __syncthreads();
  if (side >= p.count) return;
#pragma unroll
  for (int first = 0; first < kOrder; first += kPhase) {
#pragma unroll 1
    for (int j = first; j < min(first + kPhase, p.order); ++j) {
      const R solved = x[0] * below[j][0];
      b[j * p.entry_stride] = R(p.alpha) * solved;
#pragma unroll
      for (int d = 1; d < kOrder - first; ++d) x[d - 1] = x[d] - below[j][d] * solved;
    }
  }
}

extern "C" __global__ void SubstituteS(Substitution p) { Substitute<float>(p); }
extern "C" __global__ void SubstituteD(Substitution p) { Substitute<double>(p); }

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_SUBSTITUTE_CUH_
