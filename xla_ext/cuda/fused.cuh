// Single-precision products on Hopper's tensor cores, as accurate as the native ones.
//
// Two planes take three products, and three planes six. Tensor cores round their running sum toward
// zero, so they sum only kDepth of the leading terms, and those pieces are added outside them
// (Ootomo and Yokota). Leading and trailing tiles of zeros are skipped, so a triangular factor
// costs half as much.
#ifndef XLA_EXT_CUDA_FUSED_CUH_
#define XLA_EXT_CUDA_FUSED_CUH_

#include "xla_ext/cuda/barrier.cuh"
#include "xla_ext/cuda/planes.cuh"

namespace distlinalg {

#define DISTLINALG_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define DISTLINALG_16(i) \
  DISTLINALG_4(i), DISTLINALG_4(i + 4), DISTLINALG_4(i + 8), DISTLINALG_4(i + 12)
#define DISTLINALG_MULTIPLY(types)                                                                \
  asm volatile(                                                                                   \
      "{ .reg .pred p; setp.ne.b32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32." types \
      " {"                                                                                        \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, "          \
      "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, "          \
      "%34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, "          \
      "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63 "                     \
      "}, %64, %65, p, 1, 1, 0, 0; }"                                                             \
      : DISTLINALG_16(0), DISTLINALG_16(16), DISTLINALG_16(32), DISTLINALG_16(48)                 \
      : "l"(describe(a) + 2 * k), "l"(describe(b) + 2 * k), "r"(int{adds || k > 0}))

// Starts d (+)= a b^T, for 64 lines of a tile and a whole tile.
template <bool kWide>
__forceinline__ void MultiplyTiles(float (&d)[64], unsigned a, unsigned b, bool adds) {
  // 128-byte swizzle, and 1024 bytes from eight lines to the next eight
  auto describe = [](unsigned at) {
    return 1ull << 62 | 64ull << 32 | 1ull << 16 | at >> 4 & 0x3fff;
  };
#pragma unroll
  for (int k = 0; k < kDepth / 16; ++k) {
    if constexpr (kWide) {
      DISTLINALG_MULTIPLY("bf16.bf16");
    } else {
      DISTLINALG_MULTIPLY("f16.f16");
    }
  }
}

// Keeps the compiler from moving a use of these registers across the tensor cores' work.
__forceinline__ void Pin(float (&d)[64]) {
#pragma unroll
  for (float& x : d) asm volatile("" : "+f"(x)::"memory");
}

inline void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void EndProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kLeft>
void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
}

// A tile of c, and the tiles of the inner dimension that add to it. No steps end the work.
struct Task {
  int i, j, steps;
};

// A thread has 2 columns of the tile, and in them 4 rows out of every 16.
__forceinline__ void StoreTile(const FusedGemm& p, bool wide, Task task, const float (&sums)[64]) {
  const FusedFactor &left = p.factors[0], &right = p.factors[1];
  const int pairs = left.form == FusedFactor::kComplexLeft, t = threadIdx.x;
  const int top = task.i * kSide + t % 4 * 4, first = t / 32 * 16 + t % 32 / 8 * 4 + t % 8 / 4;
  const bool aligned = p.ld % 4 == 0 && reinterpret_cast<Index>(p.c) % 16 == 0;
  auto row = [](int k) { return k / 4 * 16 + k % 4; };
  auto column = [&](int half) { return p.c + top + (task.j * kSide + first + 2 * half) * p.ld; };
  unsigned wanted[2];
  float old[2][32] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int col = task.j * kSide + first + 2 * half;
    auto has = [&](int k) {
      const int i = top + row(k);
      return i < left.outer && col < right.outer && p.part.Meets(i >> pairs, i >> pairs, col, col);
    };
    wanted[half] = ~0u;
    if (!has(0) || !has(31)) {
#pragma unroll 1
      for (int k = 0; k < 32; ++k) wanted[half] ^= unsigned{!has(k)} << k;
    }
    const float* c = column(half);
    float* x = old[half];
    if (p.beta != 0 && aligned && wanted[half] == ~0u) {
#pragma unroll
      for (int k = 0; k < 32; k += 4) {
        const float4 y = *reinterpret_cast<const float4*>(c + row(k));
        x[k] = y.x, x[k + 1] = y.y, x[k + 2] = y.z, x[k + 3] = y.w;
      }
    } else if (p.beta != 0) {
#pragma unroll
      for (int k = 0; k < 32; ++k) x[k] = wanted[half] >> k & 1 ? c[row(k)] : 0;
    }
  }
  auto unscale = [&](int exponent) { return Power(-ScaleExponent(exponent, wide)); };
  const int* across = right.lines[task.j].exponents + first;
  const float scales[] = {unscale(__ldg(across)), unscale(__ldg(across + 2))};
#pragma unroll
  for (int k = 0; k < 32; k += 4) {
    const int4 e = __ldg(reinterpret_cast<const int4*>(left.lines[task.i].exponents) + k + t % 4);
    const float down[] = {unscale(e.x), unscale(e.y), unscale(e.z), unscale(e.w)};
#pragma unroll
    for (int at = 0; at < 8; ++at) {
      const int half = at / 4, d = at % 4;
      const float sum = sums[2 * k + d / 2 * 4 + 2 * half + d % 2] * down[d] * scales[half];
      old[half][k + d] = p.alpha * sum + p.beta * old[half][k + d];
    }
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float *c = column(half), *x = old[half];
    if (aligned && wanted[half] == ~0u) {
#pragma unroll
      for (int k = 0; k < 32; k += 4)
        *reinterpret_cast<float4*>(c + row(k)) = {x[k], x[k + 1], x[k + 2], x[k + 3]};
    } else {
#pragma unroll
      for (int k = 0; k < 32; ++k) {
        if (wanted[half] >> k & 1) c[row(k)] = x[k];
      }
    }
  }
}

struct Stage {
  Barrier full, empty;
  Task task;  // if this is its first step
};

// One side's place in the ring of stages, each of which holds a tile of every plane.
template <bool kWide>
struct Ring {
  static constexpr int kBytes = (2 + kWide) * kTileBytes;

  Stage& stage() const { return stages[at]; }
  unsigned planes(int side) const { return buffer + (2 * at + side) * kBytes; }
  void Advance() {
    if (++at == FusedGemm::kBufferBytes / (2 * kBytes)) at = 0, parity ^= 1;
  }

  Stage* stages;
  unsigned buffer;
  int at = 0, parity = 0;
};

template <bool kWide>
__forceinline__ void Fetch(const FusedGemm& p, Ring<kWide> ring) {
  constexpr int kBand = 12;  // columns of tiles that are taken together, for the cache's sake
  const FusedFactor &left = p.factors[0], &right = p.factors[1];
  const int height = left.outer_tiles(), width = right.outer_tiles(), depth = left.inner_tiles();
  const int pairs = left.form == FusedFactor::kComplexLeft;
  for (int tile = blockIdx.x; tile < height * width;
       tile = gridDim.x + atomicAdd(&p.state->taken, 1)) {
    const int first = tile / (kBand * height) * kBand, band = min(kBand, width - first);
    const int i = (tile - first * height) / band, j = first + (tile - first * height) % band;
    const int top = i * kSide, col = j * kSide;
    if (!p.part.Meets(top >> pairs, (top + kSide - 1) >> pairs, col, col + kSide - 1)) continue;
    // Zeros must still meet Inf and NaN, which only wide factors have.
    auto reach = [&](int end) {
      return kWide ? depth
                   : min(__ldg(left.lines[i].reach + end), __ldg(right.lines[j].reach + end));
    };
    int start = depth - reach(0), stop = reach(1);
    if (start >= stop && p.beta == 1) continue;
    if (start >= stop) start = 0, stop = 1;
    for (int k = start; k < stop; ++k, ring.Advance()) {
      Stage& stage = ring.stage();
      stage.empty.Wait(ring.parity ^ 1);
      stage.task = {i, j, stop - start};
      stage.full.Expect(2 * ring.kBytes);
      stage.full.Fetch(ring.planes(0), left.planes + (i * depth + k) * kPlanesBytes, ring.kBytes);
      stage.full.Fetch(ring.planes(1), right.planes + (j * depth + k) * kPlanesBytes, ring.kBytes);
    }
  }
  ring.stage().empty.Wait(ring.parity ^ 1);
  ring.stage().task = {};
  ring.stage().full.Arrive();
}

// Each of two groups of four warps has half of the tile's columns.
template <bool kWide>
__forceinline__ void Multiply(const FusedGemm& p, Ring<kWide> ring, int group) {
  auto release = [](Stage* stage) {
    if (stage && threadIdx.x % 32 == 0) stage->empty.Arrive();
  };
  for (;;) {
    ring.stage().full.Wait(ring.parity);
    Task task = ring.stage().task;
    task.steps = __shfl_sync(~0u, task.steps, 0);
    if (task.steps == 0) return;
    for (int at = threadIdx.x; at < 4 * kSide && p.beta != 0; at += 256) {
      const int row = task.i * kSide + at % 4 * 32, col = task.j * kSide + at / 4;
      if (row < p.factors[0].outer && col < p.factors[1].outer)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(p.c + row + col * p.ld));
    }
    float sums[64] = {}, piece[64] = {}, small[64] = {};
    Stage* last = nullptr;
    for (int k = 0; k < task.steps; ++k, ring.Advance()) {
      const unsigned a = ring.planes(1) + group * kTileBytes / 2, b = ring.planes(0);
      ring.stage().full.Wait(ring.parity);
      Pin(piece), BeginProducts();
      if constexpr (kWide) {
        // The small products come first.
#pragma unroll
        for (int order = 2; order >= 0; --order) {
#pragma unroll
          for (int plane = 0; plane <= order; ++plane) {
            MultiplyTiles<true>(piece, a + plane * kTileBytes, b + (order - plane) * kTileBytes,
                                order < 2 || plane > 0);
          }
        }
        EndProducts(), AwaitProducts<0>(), release(&ring.stage());
      } else {
        // The small products have a sum of their own, and run while the piece is added.
        MultiplyTiles<false>(piece, a, b, false), EndProducts();
        MultiplyTiles<false>(small, a, b + kTileBytes, k > 0);
        MultiplyTiles<false>(small, a + kTileBytes, b, true), EndProducts();
        AwaitProducts<1>(), release(last);
        last = &ring.stage();
      }
      Pin(piece);
#pragma unroll
      for (int e = 0; e < 64; ++e) sums[e] += piece[e];
    }
    if constexpr (!kWide) {
      AwaitProducts<0>(), Pin(small), release(last);
#pragma unroll
      for (int e = 0; e < 64; ++e) sums[e] += small[e] * (1 / kLowScale);
    }
    StoreTile(p, kWide, task, sums);
    __syncwarp();
  }
}

// The third group of warps gives up its registers, and one of its threads fetches the planes.
extern "C" __global__ void __launch_bounds__(FusedGemm::kThreads, 1)
    MultiplyPlanes(const __grid_constant__ FusedGemm p) {
  extern __shared__ char memory[];
  __shared__ Stage stages[3];
  if (threadIdx.x < 3) stages[threadIdx.x].full.Start(1), stages[threadIdx.x].empty.Start(8);
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  const unsigned buffer = (SharedAddress(memory) + 1023) & ~1023u;
  const Ring<false> narrow{stages, buffer};
  const Ring<true> wide{stages, buffer};
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
  const bool is_wide = __shfl_sync(~0u, p.state->wide, 0);
  if (group == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 256) is_wide ? Fetch(p, wide) : Fetch(p, narrow);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    is_wide ? Multiply(p, wide, group) : Multiply(p, narrow, group);
  }
}

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_FUSED_CUH_
