// LU with partial pivoting of a narrow panel, which one cluster of blocks holds in registers. For
// each column, every block sends its best row straight into the others' shared memory.
//
// Rows stay where they are, and only keep track of their places. InterchangeRows must follow.
#ifndef XLA_EXT_CUDA_CLUSTER_LU_CUH_
#define XLA_EXT_CUDA_CLUSTER_LU_CUH_

#include "xla_ext/cuda/barrier.cuh"
#include "xla_ext/cuda/panel.h"
#include "xla_ext/cuda/pivots.cuh"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

struct alignas(16) Claim {
  // Whether this lane's is the warp's largest, and of those the earliest.
  bool Wins() const {
    const int high = __double2hiint(size);
    const unsigned low = __double2loint(size);
    bool best = high == __reduce_max_sync(~0u, high);
    best &= low == __reduce_max_sync(~0u, best ? low : 0);
    return place == __reduce_min_sync(~0u, best ? place : 0x7fffffff) && best;
  }

  double size;
  int place;
};

template <typename T, int kWidth>
struct Offer {
  static const Offer& Best(const Offer* offers, int count) {
    const int mine = min(static_cast<int>(threadIdx.x % 32), count - 1);
    return offers[__ffs(__ballot_sync(~0u, offers[mine].claim.Wins())) - 1];
  }

  Claim claim;
  T row[kWidth];
};

// x - l u, in an order that lets every product fuse with a sum.
template <typename R>
R Eliminated(R x, R l, R u) {
  return x - l * u;
}
template <typename R>
Complex<R> Eliminated(Complex<R> x, Complex<R> l, Complex<R> u) {
  return {x.re - l.re * u.re + l.im * u.im, x.im - l.re * u.im - l.im * u.re};
}

// Each thread holds so many rows.
template <typename T, int kRows>
void FactorLuInCluster(const LuPanel& p) {
  constexpr int kWidth = LuPanel::ClusterWidth(sizeof(T), kRows);
  using Row = Offer<T, kWidth>;
  constexpr int kThreads = LuPanel::kClusterThreads, kWarps = kThreads / 32;
  // Odd and even columns have their own, since a block may be one column ahead.
  __shared__ Row of_warps[2][kWarps], of_blocks[2][kLargestCluster];
  __shared__ Barrier barriers[2];
  const int t = threadIdx.x, lane = t % 32, warp = t / 32, top = blockIdx.x * p.share + t;
  T* matrix = static_cast<T*>(p.data) + top;
  T x[kRows][kWidth];  // from column c on: shifting keeps it in registers without unrolling over c
  int places[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    places[r] = top + r * kThreads < p.rows ? top + r * kThreads : -1;
#pragma unroll
    for (int j = 0; j < kWidth; ++j)
      x[r][j] = places[r] >= 0 && j < p.cols ? matrix[r * kThreads + j * p.ld] : T{};
  }
  if (t < 2) barriers[t].Start(1);
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  SyncCluster();

#pragma unroll 1
  for (int c = 0; c < p.cols; ++c) {
    Barrier& barrier = barriers[c % 2];
    if (t == 0) barrier.Expect(gridDim.x * sizeof(Row));
    Claim mine{-1, -2 - t};
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const double size = PivotSize(x[r][0]);
      if (places[r] >= c && (size > mine.size || (size == mine.size && places[r] < mine.place)))
        mine = {size, places[r]};
    }
    if (mine.Wins()) {
      Row& offer = of_warps[c % 2][warp];
      offer.claim = mine;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (places[r] != mine.place) continue;
#pragma unroll
        for (int j = 0; j < kWidth; ++j) offer.row[j] = x[r][j];
      }
    }
    __syncthreads();
    const uint4* offer = reinterpret_cast<const uint4*>(&Row::Best(of_warps[c % 2], kWarps));
    uint4* place = reinterpret_cast<uint4*>(&of_blocks[c % 2][blockIdx.x]);
    for (int block = warp; block < gridDim.x; block += kWarps) {
      for (int e = lane; e < sizeof(Row) / 16; e += 32) barrier.Send(block, place + e, offer[e]);
    }
    barrier.Wait(c / 2 % 2);
    __syncwarp();

    const Row& u = Row::Best(of_blocks[c % 2], gridDim.x);
    const int pivot = u.claim.place;
    if (top == 0) p.pivots[c] = p.first + pivot + 1;
    const auto divide = DivisionBy(u.row[0]);
    T l[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      places[r] = places[r] == pivot ? c : places[r] == c ? pivot : places[r];
      const bool below = places[r] > c && !IsZero(u.row[0]);
      l[r] = below ? divide(x[r][0]) : T{};
      if (places[r] >= 0) matrix[r * kThreads + c * p.ld] = below ? l[r] : x[r][0];
    }
#pragma unroll
    for (int j = 1; j < kWidth; ++j) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) x[r][j - 1] = Eliminated(x[r][j], l[r], u.row[j]);
    }
  }
  SyncCluster();
}

#define DISTLINALG_CLUSTER_KERNEL(letter, T, rows)                          \
  extern "C" __global__ void __launch_bounds__(LuPanel::kClusterThreads, 1) \
      FactorLuInCluster##letter##rows(LuPanel p) {                          \
    FactorLuInCluster<T, rows>(p);                                          \
  }
#define DISTLINALG_CLUSTER_KERNELS(letter, T) \
  DISTLINALG_CLUSTER_KERNEL(letter, T, 1)     \
  DISTLINALG_CLUSTER_KERNEL(letter, T, 2)
DISTLINALG_FOR_TYPES(DISTLINALG_CLUSTER_KERNELS)
DISTLINALG_CLUSTER_KERNEL(S, float, 4)
DISTLINALG_CLUSTER_KERNEL(D, double, 4)
DISTLINALG_CLUSTER_KERNEL(C, Complex<float>, 4)
DISTLINALG_CLUSTER_KERNEL(S, float, 8)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_CLUSTER_LU_CUH_
