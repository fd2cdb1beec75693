// The little that NVIDIA's libraries do not do. Compiled by NVRTC, so there are no system
// headers. Every function is the device's unless it says otherwise.
#include "xla_ext/common/bisection.h"
#include "xla_ext/common/secular.h"
#include "xla_ext/cuda/bulges.cuh"
#include "xla_ext/cuda/chase.cuh"
#include "xla_ext/cuda/hemv.cuh"
#include "xla_ext/cuda/inverse.cuh"
#include "xla_ext/cuda/narrow.cuh"
#include "xla_ext/cuda/panel_lu.cuh"
#include "xla_ext/cuda/panel_qr.cuh"
#include "xla_ext/cuda/substitute.cuh"
#include "xla_ext/cuda/sylvester.cuh"

using namespace distlinalg;

__device__ Index ThreadIndex() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }

// See Backend::Map.
#define DISTLINALG_MAP(name, Kernel)                                    \
  extern "C" __global__ void name(Kernel kernel, Index count) {         \
    if (ThreadIndex() / 32 < count) kernel(ThreadIndex() / 32, Warp{}); \
  }
DISTLINALG_MAP(BisectBidiagonal, Bisection)
DISTLINALG_MAP(FindSecularRoots, SecularRoots)
DISTLINALG_MAP(FindSecularWeights, SecularWeights)
DISTLINALG_MAP(FindSecularEnds, SecularEnds)
DISTLINALG_MAP(FindSecularEntries, SecularEntries)
DISTLINALG_MAP(MoveRealRows, MoveRows)
DISTLINALG_MAP(RotateRealRows, RotateRows)

// The array of pointers that batched cuBLAS and cuSOLVER calls take.
extern "C" __global__ void FillPointers(char** pointers, char* first, Index stride, Index count) {
  const Index i = ThreadIndex();
  if (i < count) pointers[i] = first + i * stride;
}

// See Backend::AssignEach. One warp takes a stretch of one column of one window; sizes count words.
extern "C" __global__ void CopyWindows(const int* __restrict__ from, Index from_ld, Index from_step,
                                       int* __restrict__ to, Index to_ld, Index to_step, Index rows,
                                       Index cols, Index count) {
  const Index warp = ThreadIndex() / warpSize, stretches = (rows - 1) / kCopiedAtOnce + 1;
  const Index col = warp / stretches % cols, window = warp / stretches / cols;
  if (window >= count) return;
  const Index top = warp % stretches * kCopiedAtOnce, end = min(rows, top + kCopiedAtOnce);
  from += window * from_step + col * from_ld, to += window * to_step + col * to_ld;
#pragma unroll 8
  for (Index row = top + threadIdx.x % warpSize; row < end; row += warpSize) to[row] = from[row];
}

// Row i of `rows` goes to row places[i], if the matrix has that one. Both are row-major.
extern "C" __global__ void ScatterRows(const double2* rows, const int* places, double2* matrix,
                                       Index height, Index width) {
  const Index place = places[blockIdx.x];
  for (Index j = threadIdx.x; j < width && place >= 0 && place < height; j += blockDim.x)
    matrix[place * width + j] = rows[blockIdx.x * width + j];
}

// a = a^H. A block of threads exchanges a tile of 32 x 32 with its mirror image.
template <typename T>
void Flip(T* a, Index n, Index ld) {
  __shared__ T tiles[2][32][33];
  const Index count = (n + 31) / 32, starts[] = {blockIdx.x % count * 32, blockIdx.x / count * 32};
  if (starts[0] < starts[1]) return;
  auto each = [&](auto f) {
#pragma unroll
    for (int k = 0; k < 2 * 32 * 32; k += kFlipThreads) {
      const int side = k / (32 * 32), i = threadIdx.x % 32, j = k / 32 % 32 + threadIdx.x / 32;
      const Index row = starts[side] + i, col = starts[1 - side] + j;
      if (row < n && col < n) f(a[row + col * ld], side, i, j);
    }
  };
  each([&](T& x, int side, int i, int j) { tiles[side][j][i] = x; });
  __syncthreads();
  each([&](T& x, int side, int i, int j) { x = Conj(tiles[1 - side][i][j]); });
}

#define DISTLINALG_FLIP_KERNEL(letter, T) \
  extern "C" __global__ void Flip##letter(T* a, Index n, Index ld) { Flip(a, n, ld); }
DISTLINALG_FOR_TYPES(DISTLINALG_FLIP_KERNEL)

// See Backend::LogDeterminant. One warp takes one matrix; strides count real numbers.
template <typename Real>
__device__ void LogDeterminant(const Real* factors, Index count, Index matrix_stride, Index order,
                               Index diagonal_stride, Real* logdet, int* info) {
  const Index matrix = ThreadIndex() / warpSize;
  const int lane = threadIdx.x % warpSize;
  if (matrix >= count) return;
  const Real* diagonal = factors + matrix * matrix_stride;
  double sum = 0;
  Index bad = info[matrix] > 0 ? info[matrix] - 1 : order;
  for (Index j = lane; j < order; j += warpSize) {
    const double term = log(static_cast<double>(diagonal[j * diagonal_stride]));
    if (!isfinite(term)) bad = min(bad, j);
    sum += term;
  }
  for (int distance = warpSize / 2; distance > 0; distance /= 2) {
    sum += __shfl_down_sync(~0u, sum, distance);
    bad = min(bad, __shfl_down_sync(~0u, bad, distance));
  }
  if (lane == 0) {
    logdet[matrix] = 2 * sum;
    info[matrix] = bad < order ? bad + 1 : 0;
  }
}

extern "C" __global__ void LogDeterminant32(const float* factors, Index count, Index matrix_stride,
                                            Index order, Index diagonal_stride, float* logdet,
                                            int* info) {
  LogDeterminant(factors, count, matrix_stride, order, diagonal_stride, logdet, info);
}

extern "C" __global__ void LogDeterminant64(const double* factors, Index count, Index matrix_stride,
                                            Index order, Index diagonal_stride, double* logdet,
                                            int* info) {
  LogDeterminant(factors, count, matrix_stride, order, diagonal_stride, logdet, info);
}

// The kernels below give a warp a stretch of one column, of a matrix taken to be real.
constexpr int kWarp = 32, kRowsPerThread = 16, kStretch = kWarp * kRowsPerThread;

// This thread's entries, every 32nd from `row` on.
struct Share {
  __device__ Share(const float* m, Index rows, Index cols, Index ld) {
    const Index warp = ThreadIndex() / kWarp, stretches = (rows + kStretch - 1) / kStretch;
    col = warp / stretches, row = warp % stretches * kStretch + threadIdx.x % kWarp;
    count = col < cols ? min((rows - row + kWarp - 1) / kWarp, Index{kRowsPerThread}) : 0;
    m += row + col * ld;
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) values[i] = i < count ? m[i * kWarp] : 0;
  }

  Index row, col;
  int count;
  float values[kRowsPerThread];
};

// Raises `largest` to the largest magnitude. Such floats are ordered as their bits are.
extern "C" __global__ void FindLargest(const float* m, Index rows, Index cols, Index ld,
                                       int* largest) {
  const Share share(m, rows, cols, ld);
  float mine = 0;
#pragma unroll
  for (float x : share.values) mine = fmaxf(mine, fabsf(x));
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    mine = fmaxf(mine, __shfl_down_sync(~0u, mine, distance));
  }
  if (threadIdx.x % kWarp == 0 && __float_as_int(mine) > *largest) {
    atomicMax(largest, __float_as_int(mine));
  }
}

__device__ unsigned short ToHalf(float x) {
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}

__device__ float FromHalf(unsigned short half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}

// See split_product.h. Rows come in pairs, which are a complex number's parts or two real numbers,
// and each half of a pair has its own scale and place. Term `low_term` gets the low parts.
extern "C" __global__ void SplitInHalves(const float* m, Index rows, Index cols, Index ld,
                                         float even_scale, float odd_scale, unsigned short* even,
                                         unsigned short* odd, int pair_step, Index col_step,
                                         int terms, int low_term, Index term_step) {
  const Share share(m, rows, cols, ld);
  const float scale = share.row % 2 ? odd_scale : even_scale;
  unsigned short* to =
      (share.row % 2 ? odd : even) + share.row / 2 * pair_step + share.col * col_step;
  for (int term = 0; term < terms; ++term, to += term_step) {
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      const float x = scale * share.values[i];
      const unsigned short high = ToHalf(x), low = ToHalf(x - FromHalf(high));
      if (i < share.count) to[i * kWarp / 2 * pair_step] = term == low_term ? low : high;
    }
  }
}
