// Substitution with a small triangle. A warp holds a few right-hand sides in registers, with every
// 32nd row to a lane, and the triangle passes through shared memory a few columns at a time.
#ifndef XLA_EXT_CUDA_SUBSTITUTE_CUH_
#define XLA_EXT_CUDA_SUBSTITUTE_CUH_

#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/pivots.cuh"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

template <int kCount>
struct Count {
  static constexpr int value = kCount;
};

// One row of a warp's right-hand sides.
template <typename T, int kSides>
struct alignas(kSides * sizeof(T) < 16 ? 8 : 16) SidesRow {
  T of[kSides];
};

template <typename T, int kSides>
void Substitute(const Substitution& p) {
  using Row = SidesRow<T, kSides>;
  constexpr int kOrder = Substitution::kLargestOrder, kRows = kOrder / 32, kPitch = kOrder + 4;
  constexpr int kAtOnce = 8;
  static_assert(Substitution::kThreads == kOrder && kAtOnce == kRows);
  __shared__ T columns[kAtOnce * kPitch], reciprocals[kOrder];
  const int t = threadIdx.x, lane = Warp::first();
  const Index side = (Index{blockIdx.x} * kOrder + t) / 32 * kSides;
  const int sides = min(p.count - side, Index{kSides});
  const T* triangle = static_cast<const T*>(p.triangle);
  T* b = static_cast<T*>(p.sides) + side * p.side_stride + lane * p.entry_stride;
  const bool in_rows =
      p.side_stride == 1 && sides == kSides &&
      (reinterpret_cast<Index>(b) | p.entry_stride * sizeof(T)) % alignof(Row) == 0;
  auto conjugated = [&](T x) { return p.conjugate ? Conj(x) : x; };

  // x[0] has the 32 rows that hold the diagonal. Shifting them out keeps the rest in registers.
  Row x[kRows] = {};
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const T* from = b + 32 * r * p.entry_stride;
    if (32 * r + lane < p.order && in_rows) x[r] = *reinterpret_cast<const Row*>(from);
#pragma unroll
    for (int s = 0; s < kSides; ++s) {
      if (32 * r + lane < p.order && !in_rows && s < sides) x[r].of[s] = from[s * p.side_stride];
    }
  }

  // Neighbouring threads read neighbouring entries, however the triangle is stored. What is read
  // above its diagonal is never used.
  const bool down = p.row_stride == 1 || p.row_stride == -1;
  const int my_row = down ? t : t / kAtOnce, my_col = down ? 0 : t % kAtOnce;
  const Index stride = down ? p.col_stride : 32 * p.row_stride;
  T next[kAtOnce] = {};
  auto fetch = [&](int first) {
    const int row = first / 32 * 32 + my_row, col = first + my_col;
    const int count = max(row, col) >= p.order ? 0
                      : down                   ? p.order - col
                                               : (p.order - row + 31) / 32;
    const T* from = triangle + row * p.row_stride + col * p.col_stride;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i, from += stride) {
      if (i < count) next[i] = *from;
    }
  };
  fetch(0);
  reciprocals[t] = As<T>(1.0);
  if (t < p.order && !p.unit)
    reciprocals[t] = Quotient(As<T>(1.0), conjugated(triangle[t * (p.row_stride + p.col_stride)]));

#pragma unroll 1
  for (int first = 0; first < p.order; first += kAtOnce) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      columns[my_col * kPitch + my_row + i * (down ? kPitch : 32)] = conjugated(next[i]);
    __syncthreads();
    fetch(first + kAtOnce);
    auto eliminate = [&](auto rows) {
#pragma unroll(kSides > 2 ? 2 : kAtOnce)
      for (int j = 0; j < kAtOnce; ++j) {
        const int owner = first % 32 + j;
        T solved[kSides];
#pragma unroll
        for (int s = 0; s < kSides; ++s)
          solved[s] = FromLane(x[0].of[s], owner) * reciprocals[first + j];
#pragma unroll
        for (int r = 0; r < rows.value; ++r) {
          const T l = columns[j * kPitch + 32 * r + lane];
#pragma unroll
          for (int s = 0; s < kSides; ++s) {
            if (r > 0 || lane > owner) x[r].of[s] = x[r].of[s] - l * solved[s];
          }
        }
      }
    };
    const int top = first / 32 * 32, left = p.order - top;
    if (left > 128) {
      left > 192 ? eliminate(Count<8>{}) : eliminate(Count<6>{});
    } else {
      left > 64 ? eliminate(Count<4>{}) : eliminate(Count<2>{});
    }
    if (first + kAtOnce < min(top + 32, p.order)) continue;
    T* to = b + top * p.entry_stride;
#pragma unroll
    for (int s = 0; s < kSides; ++s) {
      x[0].of[s] = x[0].of[s] * reciprocals[top + lane] * Real<T>(p.alpha);
      if (lane < left && !in_rows && s < sides) to[s * p.side_stride] = x[0].of[s];
    }
    if (lane < left && in_rows) *reinterpret_cast<Row*>(to) = x[0];
#pragma unroll
    for (int r = 1; r < kRows; ++r) x[r - 1] = x[r];
  }
}

#define DISTLINALG_SUBSTITUTE_KERNEL(letter, T, sides)                                          \
  extern "C" __global__ void __launch_bounds__(Substitution::kThreads, sizeof(T) == 16 ? 1 : 2) \
      Substitute##letter##sides(Substitution p) {                                               \
    Substitute<T, sides>(p);                                                                    \
  }
DISTLINALG_SUBSTITUTE_KERNEL(S, float, 2)
DISTLINALG_SUBSTITUTE_KERNEL(S, float, 8)
DISTLINALG_SUBSTITUTE_KERNEL(D, double, 2)
DISTLINALG_SUBSTITUTE_KERNEL(D, double, 4)
DISTLINALG_SUBSTITUTE_KERNEL(C, Complex<float>, 2)
DISTLINALG_SUBSTITUTE_KERNEL(C, Complex<float>, 4)
DISTLINALG_SUBSTITUTE_KERNEL(Z, Complex<double>, 2)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_SUBSTITUTE_CUH_
