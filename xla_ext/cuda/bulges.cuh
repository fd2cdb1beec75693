// Chases all of a chain's bulges at once. Each sets out two steps after the one ahead, so that they
// travel four rows apart and touch none of each other's entries.
#ifndef XLA_EXT_CUDA_BULGES_CUH_
#define XLA_EXT_CUDA_BULGES_CUH_

#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

extern __shared__ __align__(16) char chain_memory[];

// One block holds the window on the chip. Thread i finds the reflectors of bulge i, and logs them.
template <typename T>
void ChaseInWindow(const ChainLaunch& p) {
  using W = Wide<T>;
  __shared__ Small<W> current[ChainLaunch::kMostBulges];
  const Chain& c = p.chain;
  const int n = p.order, me = threadIdx.x, lane = me % 32, warps = blockDim.x / 32;
  const RowMajor<W, int> h{reinterpret_cast<W*>(chain_memory), p.Pitch()};
  const auto each_entry = [&](auto f) {
#pragma unroll 4
    for (int i = me / 32; i < n; i += warps) {
      for (int j = lane; j < n; j += 32) f(h(i, j), i * n + j);
    }
  };
  each_entry([&](W& x, int place) { x = As<W>(static_cast<const T*>(p.window)[place]); });
  const bool finds = me < c.bulges;
  T* kept = static_cast<T*>(p.reflectors) + 3 * me;
  Shift s[2] = {};
  if (finds) {
    current[me] = {As<W>(kept[0]), As<W>(kept[1]), As<W>(kept[2])};
    const auto* pair = static_cast<const Complex<Real<T>>*>(p.shifts) + 2 * me;
    s[0] = As<Shift>(pair[0]), s[1] = As<Shift>(pair[1]);
  }

  for (int step = 0; step <= p.steps; ++step) {
    __syncthreads();
    if (finds && p.Moves(me, step - 1)) {
      SplitIfNegligible(h, c, p.Column(me, step - 1), sizeof(Real<T>) < sizeof(double));
    }
    if (finds && p.Moves(me, step)) {
      current[me] = ClearColumn(h, c, p.Column(me, step), s[0], s[1], current[me]);
      static_cast<Small<W>*>(p.log)[step * c.bulges + me] = current[me];
    }
    for (int side = 0; side < 2; ++side) {
      __syncthreads();
      for (int i = me / 32; i < c.bulges; i += warps) {
        if (!p.Moves(i, step)) continue;
        const int k = p.Column(i, step), stop = side ? min(k + 4, c.hi) : c.hi;
        const Small<W> v = side ? current[i] : current[i].Conjugate();
        for (int j = (side ? c.lo : k + 1) + lane; j < stop; j += 32) {
          v.FromRight(side ? &h(j, k + 1) : &h(k + 1, j), side ? 1 : h.ld, c.Three(k));
        }
      }
    }
  }
  each_entry([&](W& x, int place) { static_cast<T*>(p.result)[place] = As<T>(x); });
  if (!finds) return;
  kept[0] = As<T>(current[me].tau), kept[1] = As<T>(current[me].v1),
  kept[2] = As<T>(current[me].v2);
}

// Block r multiplies row r of the identity by the log, with a thread to a bulge.
template <typename T>
void AccumulateChain(const ChainLaunch& p) {
  using W = Wide<T>;
  constexpr int kAhead = 8;  // steps whose reflectors are loaded together
  W* row = reinterpret_cast<W*>(chain_memory);
  const int me = threadIdx.x, bulges = p.chain.bulges;
  for (int j = me; j < p.order; j += blockDim.x) row[j] = As<W>(1.0 * (j == blockIdx.x));
  for (int first = 0; first < p.steps; first += kAhead) {
    Small<W> v[kAhead];
    const auto moves = [&](int i) { return me < bulges && p.Moves(me, first + i); };
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (moves(i)) v[i] = static_cast<const Small<W>*>(p.log)[(first + i) * bulges + me];
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      __syncthreads();
      const int k = p.Column(me, first + i);
      if (moves(i)) v[i].FromRight(row + k + 1, 1, p.chain.Three(k));
    }
  }
  __syncthreads();
  T* u = static_cast<T*>(p.u) + blockIdx.x * p.order;
  for (int j = me; j < p.order; j += blockDim.x) u[j] = As<T>(row[j]);
}

#define DISTLINALG_CHAIN_KERNELS(letter, T)                           \
  extern "C" __global__ void __launch_bounds__(ChainLaunch::kThreads) \
      ChaseInWindow##letter(ChainLaunch p) {                          \
    ChaseInWindow<T>(p);                                              \
  }                                                                   \
  extern "C" __global__ void AccumulateChain##letter(ChainLaunch p) { AccumulateChain<T>(p); }
DISTLINALG_FOR_TYPES(DISTLINALG_CHAIN_KERNELS)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_BULGES_CUH_
