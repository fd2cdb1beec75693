// Bulge chasing as a pipeline. A block of threads takes a sweep, and follows two steps behind the
// block that has the sweep before. Blocks take their sweeps in order as they come to run, so none
// waits for one that the GPU has yet to start.
#ifndef XLA_EXT_CUDA_CHASE_CUH_
#define XLA_EXT_CUDA_CHASE_CUH_

#include "xla_ext/common/chase.h"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

// Column j of `work` ends in A(j, j), ..., A(j + 2 b - 1, j). It has 2 b more columns, of zeros.
template <typename T>
void SpreadBand(const Chase& c, T* work) {
  const Index at = Index{blockIdx.x} * blockDim.x + threadIdx.x, j = at / c.WorkHeight();
  const Index d = at % c.WorkHeight() - c.WorkAbove();
  if (j >= c.n + 2 * c.b) return;
  const bool given = d >= 0 && d <= c.b && j + d < c.n;
  work[at] = given ? static_cast<const T*>(c.band)[j * (c.b + 1) + d] : T{};
}

// Each lane has entries `lane` and `lane + 32` of x, which become those of v.
template <typename T>
Reflector<Wide<T>> ReflectInWarp(T (&x)[2]) {
  const bool head = Warp::first() == 0;
  Wide<T> low = As<Wide<T>>(x[0]), high = As<Wide<T>>(x[1]);
  double square = Warp::Sum(Square(low) + Square(high)), shrink = 1;
  if (square < kSmallSquare) {
    low = low * kEnlarge, high = high * kEnlarge, shrink = 1 / kEnlarge;
    square = Warp::Sum(Square(low) + Square(high));
  }
  Reflector<Wide<T>> h(Opposite(low, Warp::first()), square,
                       __any_sync(~0u, !IsZero(high) || (!head && !IsZero(low))));
  x[0] = head ? As<T>(1.0) : As<T>(low * h.factor), x[1] = As<T>(high * h.factor);
  h.beta *= shrink;
  return h;
}

// For blocks of 16 x 16 threads, of which each holds 4 x 4 entries of a diagonal block D and of the
// block B below it. Each warp finds the vectors for itself, which saves a barrier.
// progress[0] counts the sweeps that are taken, and progress[1 + s] the steps that sweep s has
// done.
template <typename T>
void ChaseBulges(const Chase& c, T* work, int* progress) {
  constexpr int kSide = 16, kEach = kWidestBand / kSide, kWarps = 8, kFinished = 0x7fffffff;
  __shared__ T partial[2][kWarps][kWidestBand], mirrored[kWidestBand], leading[kWidestBand];
  __shared__ T vectors[kWarps][3][kWidestBand];
  __shared__ int taken;
  const int b = c.b, ld = c.WorkHeight() - 1, lane = Warp::first(), warp = threadIdx.x / 32;
  const int tx = threadIdx.x % kSide, ty = threadIdx.x / kSide;
  T *v = vectors[warp][0], *w = vectors[warp][1], *y = vectors[warp][2];
  volatile int* done = progress + 1;
  work += c.WorkAbove();

  for (;;) {
    if (threadIdx.x == 0) taken = atomicAdd(progress, 1);
    __syncthreads();
    const int s = taken;
    if (s >= c.n) return;
    int known = s > 0 ? 0 : kFinished;
    auto wait = [&](int steps) {
      if (threadIdx.x == 0 && known < steps) {
        while ((known = done[s - 1]) < steps) {
        }
        __threadfence();
      }
      __syncthreads();
    };

    wait(1);
    const T* column = work + Index{s} * (ld + 1);
    T x[2];
#pragma unroll
    for (int k = 0; k < 2; ++k) x[k] = lane + 32 * k < b ? Fresh(column + 1 + lane + 32 * k) : T{};
    Reflector<Wide<T>> h = ReflectInWarp(x);
    v[lane] = x[0], v[lane + 32] = x[1];
    if (threadIdx.x == 32) {
      Real<T>* diagonals = static_cast<Real<T>*>(c.diagonals);
      diagonals[s] = Re(Fresh(column)), diagonals[c.n + s] = h.beta;
    }

    for (int step = 0, top = s + 1; top < c.n; ++step, top += b) {
      T tau = As<T>(h.tau);
      const int kept = threadIdx.x % kWidestBand;
      const Index place = warp >= kWarps - 2 && kept < b ? c.Place(s, top + kept) : -1;
      auto keep = [&](void* tiles) {
        if (place >= 0) static_cast<T*>(tiles)[place] = kept == 0 ? tau : kept < 32 ? x[0] : x[1];
      };
      keep(c.tiles[0]);
      wait(step + 2);
      T* corner = work + Index{top} * (ld + 1) + tx + ty * ld;
      T d[kEach][kEach], below[kEach][kEach], v_row[kEach], v_col[kEach];
      auto each = [&](auto f) {
#pragma unroll
        for (int j = 0; j < kEach; ++j) {
#pragma unroll
          for (int i = 0; i < kEach; ++i) {
            const int row = tx + kSide * i, col = ty + kSide * j;
            const bool inside = row < b && col<b, lower = i> j || (i == j && tx >= ty);
            f(i, j, kSide * (i + j * ld), inside, inside && (lower || !c.hermitian));
          }
        }
      };
      each([&](int i, int j, int at, bool inside, bool in_d) {
        below[i][j] = inside ? Fresh(corner + at + b) : T{};
        d[i][j] = in_d ? Fresh(corner + at) : T{};
      });
#pragma unroll
      for (int k = 0; k < kEach; ++k) v_row[k] = v[tx + kSide * k];
      if (!c.hermitian) {
        // D = H^H D. Then v becomes the vector that clears D's first row from the right.
#pragma unroll
        for (int j = 0; j < kEach; ++j) {
          T sum = {};
#pragma unroll
          for (int i = 0; i < kEach; ++i) sum = sum + Conj(v_row[i]) * d[i][j];
          sum = Warp::Sum<kSide>(sum) * Conj(tau);
#pragma unroll
          for (int i = 0; i < kEach; ++i) d[i][j] = d[i][j] - v_row[i] * sum;
          if (tx == 0) mirrored[ty + kSide * j] = Conj(d[0][j]), d[0][j] = T{};
        }
        __syncthreads();
        x[0] = mirrored[lane], x[1] = mirrored[lane + 32];
        h = ReflectInWarp(x), tau = As<T>(h.tau);
        v[lane] = x[0], v[lane + 32] = x[1];
        keep(c.tiles[1]);
        __syncwarp();
      }
      const T pivot = As<T>(c.hermitian || threadIdx.x > 0 ? 0.0 : h.beta);
#pragma unroll
      for (int k = 0; k < kEach; ++k) {
        v_col[k] = v[ty + kSide * k];
        if (!c.hermitian) v_row[k] = T{};
      }

      // D v and B v
#pragma unroll
      for (int k = 0; k < kEach; ++k) {
        T dv = {}, bv = {}, mirror = {};
        if (c.hermitian && tx == ty) d[k][k] = As<T>(Re(d[k][k]));
#pragma unroll
        for (int m = 0; m < kEach; ++m) {
          dv = dv + d[k][m] * v_col[m];
          if (m > k || (m == k && tx > ty)) mirror = mirror + Conj(d[m][k]) * v_row[m];
          bv = bv + below[k][m] * v_col[m];
        }
        // One half of the warp takes the sums of D, and the other those of B.
        const bool second = lane >= kSide;
        partial[second][warp][tx + kSide * k] =
            (second ? bv : dv) + Opposite(second ? dv : bv, kSide);
        if (c.hermitian) mirror = Warp::Sum<kSide>(mirror);
        if (c.hermitian && tx == 0) mirrored[ty + kSide * k] = mirror;
        if (ty == 0) leading[tx + kSide * k] = below[k][0];
      }
      __syncthreads();

      // w for D = D - w v^H (- v w^H, if it is Hermitian), y = tau B v, and the next reflector
      T dv[2], mine[2];
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const int i = lane + 32 * k;
        T bv = {};
        dv[k] = c.hermitian ? mirrored[i] : T{}, mine[k] = c.hermitian ? x[k] : T{};
#pragma unroll
        for (int m = 0; m < kWarps; ++m)
          dv[k] = dv[k] + partial[0][m][i], bv = bv + partial[1][m][i];
        y[i] = bv = bv * tau, x[k] = leading[i] - bv;
      }
      const Real<T> half =
          Square(tau) / 2 * Warp::Sum(Re(Conj(mine[0]) * dv[0] + Conj(mine[1]) * dv[1]));
      h = ReflectInWarp(x);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        w[lane + 32 * k] = dv[k] * tau - mine[k] * half, v[lane + 32 * k] = x[k];
      }
      __syncwarp();

      T sums[kEach] = {};
      d[0][0] = d[0][0] + pivot;
      each([&](int i, int j, int at, bool, bool in_d) {
        const int row = tx + kSide * i, col = ty + kSide * j;
        if (in_d) corner[at] = d[i][j] - (v_row[i] * Conj(w[col]) + w[row] * Conj(v_col[j]));
        below[i][j] = below[i][j] - y[row] * Conj(v_col[j]);
        sums[j] = sums[j] + Conj(v[row]) * below[i][j];
      });
#pragma unroll
      for (T& sum : sums) sum = Warp::Sum<kSide>(sum) * Conj(As<T>(h.tau));
      each([&](int i, int j, int at, bool inside, bool) {
        const int row = tx + kSide * i;
        const T cleared = row == 0 ? As<T>(h.beta) : T{};
        if (inside) corner[at + b] = j == 0 && ty == 0 ? cleared : below[i][j] - v[row] * sums[j];
      });
      __syncthreads();
      // Not thread 0, which is already looking at the sweep before.
      if (threadIdx.x == 32) {
        __threadfence();
        done[s] = top + b < c.n ? step + 1 : kFinished;
      }
    }
  }
}

// The conjugate of the product of the b reflectors that sweeps g b, ... have in rows t b + 1 to (t
// + 2) b, as a column-major matrix of order 2 b. Block (wave, g) of threads has t = first_tile +
// wave + 2 g, and a thread has one row, of which it holds the entries that the next reflector
// meets.
template <typename T>
void MultiplyReflectors(const Sweeps& p, int first_tile, T* products) {
  const int b = p.b, groups = p.count / b, g = blockIdx.x % groups, row = threadIdx.x;
  const int t = first_tile + blockIdx.x / groups + 2 * g;
  if (row >= 2 * b || t * b < p.first + g * b || t * b + 1 >= p.n) return;
  T* out = products + Index{blockIdx.x} * 4 * b * b + row;
  T x[kWidestBand];
#pragma unroll
  for (int d = 0; d < kWidestBand; ++d) x[d] = As<T>(row == d ? 1.0 : 0.0);
#pragma unroll 1
  for (int k = 0; k < b; ++k) {
    const int top = t * b + 1 + k, length = min(b, p.n - top);
    const T* v = static_cast<const T*>(p.rows) + (g * b + k) * p.ld + top;
    T sums[4] = {x[0]};
#pragma unroll
    for (int d = 1; d < kWidestBand; ++d) {
      if (d < length) sums[d % 4] = sums[d % 4] + x[d] * v[d];
    }
    const T sum = length > 0 ? (sums[0] + sums[1] + (sums[2] + sums[3])) * v[0] : T{};
    out[k * 2 * b] = Conj(x[0] - sum);
#pragma unroll
    for (int d = 1; d < kWidestBand; ++d) x[d - 1] = d < length ? x[d] - sum * Conj(v[d]) : x[d];
    x[kWidestBand - 1] = As<T>(row == k + kWidestBand ? 1.0 : 0.0);
  }
#pragma unroll
  for (int d = 0; d < kWidestBand; ++d) {
    if (d < b) out[(b + d) * 2 * b] = Conj(x[d]);
  }
}

#define DISTLINALG_CHASE_KERNELS(letter, T)                                                 \
  extern "C" __global__ void SpreadBand##letter(Chase c, T* work) { SpreadBand(c, work); }  \
  extern "C" __global__ void __launch_bounds__(256)                                         \
      ChaseBulges##letter(Chase c, T* work, int* progress) {                                \
    ChaseBulges(c, work, progress);                                                         \
  }                                                                                         \
  extern "C" __global__ void MultiplyReflectors##letter(Sweeps p, int first_tile, T* out) { \
    MultiplyReflectors(p, first_tile, out);                                                 \
  }
DISTLINALG_FOR_TYPES(DISTLINALG_CHASE_KERNELS)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_CHASE_CUH_
