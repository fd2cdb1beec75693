// Single-precision products on Hopper's tensor cores, as accurate as the native ones. Compiled by
// NVRTC, for that architecture alone.
//
// Each factor is a sum of 16-bit planes. Tensor cores round their running sum toward zero, so they
// sum only kDepth terms, the small products first, and those pieces are added outside them (Ootomo
// and Yokota).
//
// Two planes of half precision take three products. They hold each entry to 2^-23 of itself, or to
// 2^-39 of the largest in its line. That second error is below eps |A| |B| if in every line the
// geometric mean is within 2^-7 of the largest entry, since a mean of products is at least the
// product of geometric means. Any other factors get three planes of bfloat16, which hold them
// exactly, and six products.
#include "xla_ext/cuda/fused.h"

using namespace distlinalg;

constexpr int kSide = FusedFactor::kSide, kDepth = FusedFactor::kDepth;
constexpr int kTileBytes = FusedFactor::kTileBytes, kBias = 127;

// The tile of this block of threads.
void LoadTile(const FusedFactor& f, float (&tile)[kSide][kDepth + 1]) {
  const int top = blockIdx.x / f.inner_tiles() * kSide,
            start = blockIdx.x % f.inner_tiles() * kDepth;
  const bool along_inner = f.inner_stride < f.outer_stride;
  const int in_pairs = f.form != FusedFactor::kReal,
            out_pairs = f.form == FusedFactor::kComplexLeft;
#pragma unroll 16
  for (int at = threadIdx.x; at < kSide * kDepth; at += FusedFactor::kThreads) {
    const int line = along_inner ? at / kDepth : at % kSide,
              depth = along_inner ? at % kDepth : at / kSide;
    const int i = top + line, k = start + depth, imaginary = (i & out_pairs) ^ (k & in_pairs);
    const float* entry =
        f.data + (i >> out_pairs) * f.outer_stride + (k >> in_pairs) * f.inner_stride;
    const float x = i < f.outer && k < f.inner ? __ldg(entry + imaginary) : 0;
    tile[line][depth] = imaginary && f.conjugate != bool(k & out_pairs) ? -x : x;
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(FusedFactor::kThreads) FindExponents(FusedFactor f) {
  __shared__ float tile[kSide][kDepth + 1];
  LoadTile(f, tile);
  if (threadIdx.x >= kSide) return;
  int largest = 0, sum = 0;
  for (int k = 0; k < kDepth; ++k) {
    const float x = tile[threadIdx.x][k];
    const int exponent = max(__float_as_int(x) >> 23 & 0xff, int{x != 0});
    largest = max(largest, exponent), sum += exponent;
  }
  int* line = f.exponents + 2 * (blockIdx.x / f.inner_tiles() * kSide + threadIdx.x);
  atomicMax(line, largest), atomicAdd(line + 1, sum);
}

// With a thread to each line.
extern "C" __global__ void CheckRange(FusedFactor f, int* wide) {
  const int* line = f.exponents + 2 * (blockIdx.x * kSide + threadIdx.x);
  if (line[0] > 0 && (abs(line[0] - kBias) > 48 || line[1] < (line[0] - 7) * f.inner)) *wide = 1;
}

// The power of 2 that a line is multiplied by. Tiny bfloat16 planes would underflow.
int Shift(const FusedFactor& f, int line, bool wide) {
  const int exponent = f.exponents[2 * line] - kBias;
  return wide ? 40 * (exponent < -60) : 14 - max(exponent, -48);
}

float Power(int exponent) { return __int_as_float((exponent + kBias) << 23); }

// Takes the next plane's share from two numbers.
unsigned TakeHalves(float& x, float& y) {
  unsigned pair;
  float a, b;
  asm("{ .reg .b16 a, b; cvt.rn.f16x2.f32 %0, %4, %3; mov.b32 {a, b}, %0;"
      "cvt.f32.f16 %1, a; cvt.f32.f16 %2, b; }"
      : "=r"(pair), "=f"(a), "=f"(b)
      : "f"(x), "f"(y));
  x -= a, y -= b;
  return pair;
}

// Inf and NaN go to the last plane, which meets only the other factor's first, and so no false
// zero.
unsigned TakeBfloat(float& x, int plane) {
  const unsigned bits = __float_as_uint(x);
  if (!isfinite(x)) return plane < 2 ? 0 : bits >> 16 | isnan(x);
  // The first is not rounded, which could overflow.
  const unsigned taken = (bits + (plane > 0 ? 0x8000 : 0)) >> 16;
  x -= __uint_as_float(taken << 16);
  return taken;
}

// A tile is stored as the tensor cores read it: in lines of 128 bytes, whose eighths are swizzled.
extern "C" __global__ void __launch_bounds__(FusedFactor::kThreads)
    SplitInPlanes(FusedFactor f, const int* too_narrow) {
  __shared__ float tile[kSide][kDepth + 1];
  LoadTile(f, tile);
  const bool wide = *too_narrow;
  char* planes = f.planes + Index{blockIdx.x} * FusedFactor::kMostPlanes * kTileBytes;
  for (int at = threadIdx.x; at < kSide * 8; at += FusedFactor::kThreads) {
    const int line = at / 8, eighth = at % 8;
    const float scale = Power(Shift(f, blockIdx.x / f.inner_tiles() * kSide + line, wide));
    float x[8];
#pragma unroll
    for (int k = 0; k < 8; ++k) x[k] = tile[line][8 * eighth + k] * scale;
    for (int plane = 0; plane < 2 + wide; ++plane) {
      auto take = [&](float& a, float& b) {
        return wide ? TakeBfloat(a, plane) | TakeBfloat(b, plane) << 16 : TakeHalves(a, b);
      };
      reinterpret_cast<uint4*>(planes + plane * kTileBytes)[8 * line + (eighth ^ line % 8)] = {
          take(x[0], x[1]), take(x[2], x[3]), take(x[4], x[5]), take(x[6], x[7])};
    }
  }
}

// Shared memory is named by 32-bit addresses.
struct Barrier {
  void Start(int count) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(count) : "memory");
  }
  void Arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at) : "memory");
  }
  void Expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes)
                 : "memory");
  }
  void Fetch(unsigned to, const char* from, int bytes) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(at)
        : "memory");
  }
  void Wait(int parity) const {
    for (int done = 0; !done;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, "
          "0, p; }"
          : "=r"(done)
          : "r"(at), "r"(parity)
          : "memory");
    }
  }

  unsigned at;
};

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
      : "l"(describe(a + 32 * k)), "l"(describe(b + 32 * k)), "r"(int{adds || k > 0}))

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

// A thread has 2 columns of the tile, and in them a pair of rows out of every 8.
__forceinline__ void StoreTile(const FusedGemm& p, bool wide, int top, int left,
                               float (&sums)[64]) {
  const int pairs = p.left.form == FusedFactor::kComplexLeft;
  top += threadIdx.x % 4 * 2, left += threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int col = left + 8 * half;
    if (col >= p.right.outer) return;
    const float scale = Power(-Shift(p.right, col, wide));
    float *c = p.c + col * p.ld, old[32];
    auto row = [&](int k) { return top + k / 2 * 8 + k % 2; };
    auto meets = [&](int k) { return p.part.Meets(row(k) >> pairs, row(k) >> pairs, col, col); };
    unsigned wanted = ~0u;
    if (row(31) >= p.left.outer || !meets(0) || !meets(31)) {
#pragma unroll 1
      for (int k = 0; k < 32; ++k) wanted ^= unsigned{row(k) >= p.left.outer || !meets(k)} << k;
    }
#pragma unroll
    for (int k = 0; k < 32; ++k) old[k] = wanted >> k & 1 && p.beta != 0 ? c[row(k)] : 0;
#pragma unroll
    for (int k = 0; k < 32; ++k) {
      float& sum = sums[k / 2 * 4 + 2 * half + k % 2];
      sum = sum * Power(-Shift(p.left, row(k), wide)) * scale;
    }
#pragma unroll
    for (int k = 0; k < 32; ++k) {
      if (wanted >> k & 1)
        c[row(k)] = p.alpha * sums[k / 2 * 4 + 2 * half + k % 2] + p.beta * old[k];
    }
  }
}

// One thread fetches the planes into a ring of stages, and two groups of four warps multiply them.
template <bool kWide>
__forceinline__ void Multiply(const FusedGemm& p, unsigned buffer, unsigned barriers) {
  constexpr int kBytes = (2 + kWide) * kTileBytes, kStages = FusedGemm::kBufferBytes / (2 * kBytes);
  constexpr int kBand = 12;  // columns of tiles that are taken together, for the cache's sake
  const int height = p.left.outer_tiles(), width = p.right.outer_tiles(),
            steps = p.left.inner_tiles();
  const int pairs = p.left.form == FusedFactor::kComplexLeft;
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
  if (group == 2 && threadIdx.x > 256) return;
  int stage = 0, parity = 0;
  auto full = [&] { return Barrier{barriers + 16 * stage}; };
  auto empty = [&] { return Barrier{barriers + 16 * stage + 8}; };
  auto advance = [&] {
    if (++stage == kStages) stage = 0, parity ^= 1;
  };
  for (int tile = blockIdx.x; tile < height * width; tile += gridDim.x) {
    const int first = tile / (kBand * height) * kBand, band = min(kBand, width - first);
    const int i = (tile - first * height) / band, j = first + (tile - first * height) % band;
    const int top = i * kSide, left = j * kSide;
    if (!p.part.Meets(top >> pairs, (top + kSide - 1) >> pairs, left, left + kSide - 1)) continue;
    if (group == 2) {
      for (int k = 0; k < steps; ++k, advance()) {
        constexpr Index kStride = FusedFactor::kMostPlanes * kTileBytes;
        empty().Wait(parity ^ 1);
        full().Expect(2 * kBytes);
        full().Fetch(buffer + 2 * stage * kBytes, p.right.planes + (j * steps + k) * kStride,
                     kBytes);
        full().Fetch(buffer + (2 * stage + 1) * kBytes, p.left.planes + (i * steps + k) * kStride,
                     kBytes);
      }
      continue;
    }
    for (int at = threadIdx.x; at < 4 * kSide && p.beta != 0; at += 256) {
      const int row = top + at % 4 * 32, col = left + at / 4;
      if (row < p.left.outer && col < p.right.outer)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(p.c + row + col * p.ld));
    }
    float sums[64] = {}, piece[64] = {};
    for (int k = 0; k < steps; ++k, advance()) {
      const unsigned a = buffer + 2 * stage * kBytes + group * kTileBytes / 2;
      const unsigned b = buffer + (2 * stage + 1) * kBytes;
      full().Wait(parity);
      Pin(piece);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int order = 1 + kWide; order >= 0; --order) {
#pragma unroll
        for (int plane = 0; plane <= order; ++plane) {
          MultiplyTiles<kWide>(piece, a + plane * kTileBytes, b + (order - plane) * kTileBytes,
                               order <= kWide || plane > 0);
        }
      }
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::
                       : "memory");
      Pin(piece);
      if (threadIdx.x % 32 == 0) empty().Arrive();
#pragma unroll
      for (int e = 0; e < 64; ++e) sums[e] += piece[e];
    }
    StoreTile(p, kWide, top, left, sums);
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(FusedGemm::kThreads, 1) MultiplyPlanes(FusedGemm p) {
  extern __shared__ char memory[];
  __shared__ unsigned long long barriers[6];  // for each stage: whether it is full, and empty
  const unsigned at = __cvta_generic_to_shared(barriers);
  const unsigned buffer = (__cvta_generic_to_shared(memory) + 1023) & ~1023u;
  if (threadIdx.x < 6) Barrier{at + 8 * threadIdx.x}.Start(threadIdx.x % 2 ? 8 : 1);
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  *p.wide ? Multiply<true>(p, buffer, at) : Multiply<false>(p, buffer, at);
}
