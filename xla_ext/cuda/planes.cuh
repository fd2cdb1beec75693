// Splits single-precision factors into planes of 16-bit numbers, each entry to 2^-23 of itself.
//
// Each line is scaled, and takes two planes of half precision. They hold what is within 2^-27 of
// its largest entry. A dense matrix has a few smaller entries by chance: those strays are left out,
// and multiplied apart. With more of them, or with extreme or infinite entries, both factors are
// wide. They then take three planes of bfloat16, which hold them exactly.
#ifndef XLA_EXT_CUDA_PLANES_CUH_
#define XLA_EXT_CUDA_PLANES_CUH_

#include "xla_ext/cuda/fused.h"

namespace distlinalg {

constexpr int kSide = FusedFactor::kSide, kDepth = FusedFactor::kDepth;
constexpr int kTileBytes = FusedFactor::kTileBytes, kBias = 127, kMostExponent = 48;
constexpr Index kPlanesBytes = FusedFactor::kMostPlanes * kTileBytes;
constexpr float kLowScale = 0x1p11, kLeastHalf = 0x1p-13;

// The power of 2 that a line is multiplied by. Tiny bfloat16 planes would underflow.
inline int ScaleExponent(int exponent, bool wide) {
  return wide ? 40 * (exponent - kBias < -60) : 14 - max(exponent - kBias, -kMostExponent);
}

inline float Power(int exponent) { return __int_as_float((exponent + kBias) << 23); }

inline bool IsStray(float x, int exponent) {
  return x != 0 && fabsf(x) * Power(ScaleExponent(exponent, false)) < kLeastHalf;
}

inline float Entry(const FusedFactor& f, int i, int k) {
  const int in_pairs = f.form != FusedFactor::kReal,
            out_pairs = f.form == FusedFactor::kComplexLeft;
  const int imaginary = (i & out_pairs) ^ (k & in_pairs);
  const float* entry =
      f.data + (i >> out_pairs) * f.outer_stride + (k >> in_pairs) * f.inner_stride;
  const float x = i < f.outer && k < f.inner ? __ldg(entry + imaginary) : 0;
  return imaginary && f.conjugate != bool(k & out_pairs) ? -x : x;
}

// A thread's part of a tile: in each of two lines, two of its eighths.
struct TilePart {
  TilePart(const FusedGemm& p, int number)
      : f(p.factors[number >= p.factors[0].tiles()]),
        tile(number - (number >= p.factors[0].tiles()) * p.factors[0].tiles()),
        top(tile / f.inner_tiles() * kSide),
        step(tile % f.inner_tiles()),
        lines(f.lines[top / kSide]) {
    const bool plain =
        f.form == FusedFactor::kReal && top + kSide <= f.outer && (step + 1) * kDepth <= f.inner;
    const bool vectors = plain && f.inner_stride == 1 && f.outer_stride % 4 == 0 &&
                         reinterpret_cast<Index>(f.data) % 16 == 0;
    auto first = [&](int i) {
      return f.data + (top + line(i)) * f.outer_stride + place(i) * f.inner_stride;
    };
    if (vectors) {
#pragma unroll
      for (int k = 0; k < 32; k += 4) {
        const float4 y = __ldg(reinterpret_cast<const float4*>(first(k / 8) + k % 8));
        x[k] = y.x, x[k + 1] = y.y, x[k + 2] = y.z, x[k + 3] = y.w;
      }
    } else if (plain) {
#pragma unroll
      for (int k = 0; k < 32; ++k) x[k] = __ldg(first(k / 8) + k % 8 * f.inner_stride);
    } else {
#pragma unroll
      for (int k = 0; k < 32; ++k) x[k] = Entry(f, top + line(k / 8), place(k / 8) + k % 8);
    }
  }

  static int line(int i) { return threadIdx.x / 32 * 16 + i / 2 * 8 + threadIdx.x % 8; }
  static int eighth(int i) { return i % 2 * 4 + threadIdx.x % 32 / 8; }
  int place(int i) const { return step * kDepth + 8 * eighth(i); }

  // Stores the next plane of eighth i, as the tensor cores read it: in lines of 128 bytes, whose
  // eighths are swizzled. Lines change places so that a thread of fused.cuh gets four neighbours.
  template <typename Take>
  void Store(int i, int plane, Take take) {
    const int j = line(i), at = (j & ~14) | (j & 2) << 2 | (j & 12) >> 1;
    uint4* to = reinterpret_cast<uint4*>(f.planes + tile * kPlanesBytes + plane * kTileBytes);
    float* y = x + 8 * i;
    to[8 * at + (eighth(i) ^ at % 8)] = {take(y[0], y[1]), take(y[2], y[3]), take(y[4], y[5]),
                                         take(y[6], y[7])};
  }

  const FusedFactor& f;
  const int tile, top, step;
  FusedFactor::Lines& lines;
  float x[32];
};

#define DISTLINALG_SPLIT_KERNEL extern "C" __global__ void __launch_bounds__(FusedFactor::kThreads)

DISTLINALG_SPLIT_KERNEL FindExponents(const __grid_constant__ FusedGemm p) {
  const TilePart part(p, blockIdx.x);
  bool filled = false;
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    int bits = 0;
#pragma unroll
    for (int k = 0; k < 16; ++k) bits = max(bits, __float_as_int(part.x[8 * i + k]) & 0x7fffffff);
    for (int lane = 8; lane < 32; lane *= 2) bits = max(bits, __shfl_xor_sync(~0u, bits, lane));
    if (bits > 0 && part.eighth(0) == 0)
      atomicMax(&part.lines.exponents[part.line(i)], max(bits >> 23, 1));
    filled |= bits > 0;
  }
  if (__syncthreads_or(filled) && threadIdx.x < 2) {
    atomicMax(&part.lines.reach[threadIdx.x],
              threadIdx.x ? part.step + 1 : part.f.inner_tiles() - part.step);
  }
}

// Leaves the remainders, scaled for the low plane.
inline unsigned TakeHalves(float& x, float& y) {
  unsigned pair;
  float a, b;
  asm("{ .reg .b16 a, b; cvt.rn.f16x2.f32 %0, %4, %3; mov.b32 {a, b}, %0;"
      "cvt.f32.f16 %1, a; cvt.f32.f16 %2, b; }"
      : "=r"(pair), "=f"(a), "=f"(b)
      : "f"(x), "f"(y));
  x = (x - a) * kLowScale, y = (y - b) * kLowScale;
  return pair;
}

DISTLINALG_SPLIT_KERNEL SplitInHalfPlanes(const __grid_constant__ FusedGemm p) {
  volatile int& wide = p.state->wide;
  // Backwards, since the last tiles are still in the cache.
  TilePart part(p, gridDim.x - 1 - blockIdx.x);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int exponent = part.lines.exponents[part.line(i)];
    unsigned strays = 0;
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      float& x = part.x[8 * i + k];
      const bool stray = p.strict && IsStray(x, exponent);
      strays |= stray << k, x = stray ? 0 : x * Power(ScaleExponent(exponent, false));
    }
    if (p.strict && exponent > 0 && abs(exponent - kBias) > kMostExponent && !wide) wide = 1;
    for (; strays != 0 && !wide; strays &= strays - 1) {
      const int number = atomicAdd(&part.f.strays->count, 1);
      if (number >= FusedFactor::kMostStrays) {
        wide = 1;
      } else {
        part.f.strays->entries[number] =
            (part.top + part.line(i)) * FusedFactor::kMostInner + part.place(i) + __ffs(strays) - 1;
      }
    }
    part.Store(i, 0, TakeHalves), part.Store(i, 1, TakeHalves);
  }
}

// Inf and NaN go to the last plane, which meets only the other factor's first, and so no false
// zero.
inline unsigned TakeBfloat(float& x, int plane) {
  const unsigned bits = __float_as_uint(x);
  if (!isfinite(x)) return plane < 2 ? 0 : bits >> 16 | isnan(x);
  // The first is not rounded, which could overflow.
  const unsigned taken = (bits + (plane > 0 ? 0x8000 : 0)) >> 16;
  x -= __uint_as_float(taken << 16);
  return taken;
}

DISTLINALG_SPLIT_KERNEL SplitInWidePlanes(const __grid_constant__ FusedGemm p) {
  for (int tile = blockIdx.x; tile < p.tiles() && p.state->wide; tile += gridDim.x) {
    TilePart part(p, tile);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float scale = Power(ScaleExponent(part.lines.exponents[part.line(i)], true));
#pragma unroll
      for (int k = 0; k < 8; ++k) part.x[8 * i + k] *= scale;
      for (int plane = 0; plane < 3; ++plane) {
        part.Store(i, plane, [&](float& a, float& b) {
          return TakeBfloat(a, plane) | TakeBfloat(b, plane) << 16;
        });
      }
    }
  }
}

// Adds the terms of one side's strays to c, with a thread to each line of the other side.
DISTLINALG_SPLIT_KERNEL AddStrays(const __grid_constant__ FusedGemm p, int side) {
  const FusedFactor &mine = p.factors[side], &other = p.factors[1 - side];
  const int count = mine.strays->count, t = threadIdx.x, j = blockIdx.x * blockDim.x + t;
  if (p.state->wide || count == 0) return;
  // In order, so that every run rounds alike.
  __shared__ int sorted[FusedFactor::kMostStrays];
  if (t < count) {
    int rank = 0;
    for (int s = 0; s < count; ++s) rank += mine.strays->entries[s] < mine.strays->entries[t];
    sorted[rank] = mine.strays->entries[t];
  }
  __syncthreads();
  if (j >= other.outer) return;
  const int pairs = p.factors[0].form == FusedFactor::kComplexLeft;
  const int exponent = other.lines[j / kSide].exponents[j % kSide];
  for (int s = 0; s < count; ++s) {
    const int i = sorted[s] / FusedFactor::kMostInner, k = sorted[s] % FusedFactor::kMostInner;
    const int row = side ? j : i, col = side ? i : j;
    const float y = Entry(other, j, k);
    // A product of two strays counts for the left one.
    if (p.part.Meets(row >> pairs, row >> pairs, col, col) && !(side && IsStray(y, exponent)))
      p.c[row + col * p.ld] += p.alpha * (Entry(mine, i, k) * y);
  }
}

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_PLANES_CUH_
