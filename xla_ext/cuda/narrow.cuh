// A large single-precision matrix times two to four vectors, at the speed of memory. Nothing is
// summed across blocks, so all runs round alike.
#ifndef XLA_EXT_CUDA_NARROW_CUH_
#define XLA_EXT_CUDA_NARROW_CUH_

#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

// A thread sums every so many terms of `kRows` rows. Neighbouring threads read neighbouring
// entries: of one row if the matrix is taken as it is stored, and otherwise of one column.
template <typename T, int kVectors, bool kAdjoint>
void MultiplyNarrow(const NarrowProduct& p, T* partial) {
  constexpr int kThreads = NarrowProduct::Threads(kAdjoint), kWarps = kThreads / 32;
  constexpr int kOutputs = NarrowProduct::Outputs(kAdjoint), kRows = kAdjoint ? 1 : kOutputs;
  constexpr int kStride = kAdjoint ? kWarps : kThreads;
  constexpr int kAhead = 128 / kRows / sizeof(T);
  const int t = threadIdx.x, lane = t % 32;
  const Index first = Index{blockIdx.x} * kOutputs;
  const T *a = static_cast<const T*>(p.matrix), *x = static_cast<const T*>(p.vectors);
  T sums[kRows][kVectors] = {};
  const T *lines[kRows], *vectors[kVectors];
  for (int r = 0; r < kRows; ++r) {
    lines[r] = a + min(first + (kAdjoint ? lane : r), p.rows - 1) * (kAdjoint ? 1 : p.ld);
  }
  for (int v = 0; v < kVectors; ++v) vectors[v] = x + min(v, p.count - 1);
  // All of a round's entries are asked for before the first is used.
  const auto add = [&](Index k, auto& entries) {
    constexpr int kCount = sizeof(entries) / sizeof(entries[0]);
#pragma unroll
    for (int e = 0; e < kCount * kRows; ++e) {
      const T entry = lines[e % kRows][(k + e / kRows * kStride) * (kAdjoint ? p.ld : 1)];
      entries[e / kRows][e % kRows] = kAdjoint ? Conj(entry) : entry;
    }
#pragma unroll
    for (int e = 0; e < kCount * kVectors; ++e) {
      const int v = e % kVectors;
      const T factor = vectors[v][(k + e / kVectors * kStride) * p.vectors_ld];
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r][v] = sums[r][v] + entries[e / kVectors][r] * factor;
    }
  };
  T round[kAhead][kRows], last[1][kRows];
  Index k = kAdjoint ? t / 32 : t;
#pragma unroll 1
  for (; k + (kAhead - 1) * kStride < p.depth; k += kAhead * kStride) add(k, round);
#pragma unroll 1
  for (; k < p.depth; k += kStride) add(k, last);
#pragma unroll
  for (int e = 0; e < kRows * kVectors; ++e) {
    const T sum = Warp::Sum<kAdjoint ? 1 : 32>(sums[e / kVectors][e % kVectors]);
    if (kAdjoint || lane == 0) partial[(t / 32 * kOutputs + lane) * kVectors + e] = sum;
  }
  __syncthreads();
  if (t >= kOutputs * kVectors || t % kVectors >= p.count || first + t / kVectors >= p.rows) return;
  T sum = {};
  for (int warp = 0; warp < kWarps; ++warp) sum = sum + partial[warp * kOutputs * kVectors + t];
  T& y = static_cast<T*>(p.result)[(first + t / kVectors) * p.result_ld + t % kVectors];
  y = sum * Real<T>(p.alpha) + (p.beta == 0 ? T{} : y * Real<T>(p.beta));
}

template <typename T, bool kAdjoint>
void MultiplyNarrow(const NarrowProduct& p) {
  constexpr int kMost = NarrowProduct::kMostVectors;
  __shared__ T
      partial[NarrowProduct::Threads(kAdjoint) / 32 * NarrowProduct::Outputs(kAdjoint) * kMost];
  p.count > 2 ? MultiplyNarrow<T, kMost, kAdjoint>(p, partial)
              : MultiplyNarrow<T, 2, kAdjoint>(p, partial);
}

#define DISTLINALG_NARROW_KERNEL(name, T, adjoint)                                               \
  extern "C" __global__ void __launch_bounds__(NarrowProduct::Threads(adjoint), adjoint ? 1 : 2) \
      name(NarrowProduct p) {                                                                    \
    MultiplyNarrow<T, adjoint>(p);                                                               \
  }
#define DISTLINALG_NARROW_KERNELS(letter, T)                 \
  DISTLINALG_NARROW_KERNEL(MultiplyNarrow##letter, T, false) \
  DISTLINALG_NARROW_KERNEL(MultiplyNarrowAdjoint##letter, T, true)
DISTLINALG_NARROW_KERNELS(S, float)
DISTLINALG_NARROW_KERNELS(C, Complex<float>)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_NARROW_CUH_
