// Householder QR of a panel of up to 64 columns, which the blocks of threads hold in registers.
// A column takes one barrier, after which all blocks know its products with all other columns.
// The columns' squares must not overflow.
#ifndef XLA_EXT_CUDA_PANEL_CUH_
#define XLA_EXT_CUDA_PANEL_CUH_

#include "xla_ext/cuda/panel.h"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

// The sums over a warp of 8 numbers. Lanes 4 k to 4 k + 3 get number k's.
template <typename T>
T SumEight(T (&x)[8]) {
#pragma unroll
  for (int half = 4; half > 0; half /= 2) {
    const bool upper = Warp::first() & 4 * half;
#pragma unroll
    for (int k = 0; k < half; ++k) {
      x[k] = (upper ? x[half + k] : x[k]) + Opposite(upper ? x[k] : x[half + k], 4 * half);
    }
  }
  return Warp::Sum<4>(x[0]);
}

// A warp has every eighth column of its block's rows, and a lane every 32nd of those rows.
template <typename T>
void FactorPanel(const Panel& p) {
  using R = Real<T>;
  constexpr int kRows = Panel::BlockRows(sizeof(T)) / 32, kSlots = 8, kWarps = 8;
  constexpr bool kSingle = sizeof(R) == 4;
  // Below this square, a column's products with others might underflow. It is then scaled up.
  constexpr R kSmall = kSingle ? 0x1p-20 : 0x1p-100, kFromZero = kSingle ? 0x1p75 : 0x1p537;
  __shared__ T column[32 * kRows];
  const int lane = Warp::first(), warp = threadIdx.x / 32, blocks = gridDim.x;
  const int top = blockIdx.x * 32 * kRows + lane, mine = warp + kWarps * (lane / 4);
  T *matrix = static_cast<T*>(p.data), a[kSlots][kRows], x[kRows];
  auto each = [&](auto f) {
#pragma unroll
    for (int k = 0; k < kSlots; ++k) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) f(k, r, top + 32 * r, warp + kWarps * k);
    }
  };
  each([&](int k, int r, int row, int col) {
    a[k][r] = row < p.rows && col < p.cols ? matrix[row + col * p.ld] : T{};
  });

  for (int c = 0, round = 0; c < p.cols; ++c) {
    each([&](int k, int r, int, int col) {
      if (col == c) column[lane + 32 * r] = a[k][r];
    });
    __syncthreads();
#pragma unroll
    for (int r = 0; r < kRows; ++r) x[r] = top + 32 * r > c ? column[lane + 32 * r] : T{};
    double scale = 1;
    T head, across, product;  // row c's entries in column c and in mine; x^H (my column)
    R tail, square;
    for (int attempt = 0;; ++attempt) {
      // Each column has a sum from each block, and then its entry in row c.
      T* board = static_cast<T*>(p.board) + round % 2 * Panel::kWidest * (blocks + 1);
      T sums[kSlots] = {};
      each([&](int k, int r, int row, int col) {
        sums[k] = sums[k] + Conj(x[r]) * (col == c ? x[r] : a[k][r]);
        if (r < 2 && row == c) board[col * (blocks + 1) + blocks] = a[k][r];
      });
      const T sum = SumEight(sums);
      if (lane % 4 == 0) board[mine * (blocks + 1) + blockIdx.x] = sum;
      bool filled = false;
#pragma unroll
      for (int r = 0; r < kRows; ++r) filled |= !IsZero(x[r]);
      // The count of arrivals, and then for each column whether any entry of its tail is not zero.
      if (warp == 0 && __any_sync(~0u, filled) && lane == 0) p.flags[1 + c] = 1;
      __syncthreads();
      ++round;
      if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(p.flags, 1);
        while (*static_cast<volatile int*>(p.flags) < round * blocks) {
        }
        __threadfence();
      }
      __syncthreads();
      const T *own = board + mine * (blocks + 1), *pivot = board + c * (blocks + 1);
      head = As<T>(As<Wide<T>>(Fresh(pivot + blocks)) * scale), across = Fresh(own + blocks);
      product = T{}, tail = 0;
#pragma unroll 8
      for (int i = lane % 4; i < blocks; i += 4) product = product + Fresh(own + i);
#pragma unroll 4
      for (int i = lane; i < blocks; i += 32) tail += Re(Fresh(pivot + i));
      product = Warp::Sum<4>(product), square = Warp::Sum(tail) + Square(head);
      if (!(square < kSmall) || attempt == 2 || (square == 0 && attempt == 1)) break;
      // The two factors together must stay finite.
      const R more = square == 0 ? kFromZero : ldexp(1.0, min(-ilogb(double{square}) / 2, 486));
      scale *= more;
#pragma unroll
      for (int r = 0; r < kRows; ++r) x[r] = x[r] * more;
    }

    const Reflector<Wide<T>> h(As<Wide<T>>(head), square, Fresh(p.flags + 1 + c));
    const T tau = As<T>(h.tau), factor = As<T>(h.factor), beta = As<T>(h.beta / scale);
    const T weight = Conj(tau) * (across + Conj(factor) * product);  // conj(tau) v^H (my column)
    if (blockIdx.x == 0 && lane % 4 == 0) {
      if (mine == c) static_cast<T*>(p.tau)[c] = tau;
      if (p.triangle) static_cast<T*>(p.triangle)[c + mine * Panel::kWidest] = weight;
    }
    T weights[kSlots];
#pragma unroll
    for (int k = 0; k < kSlots; ++k) weights[k] = Opposite(weight, lane ^ 4 * k);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int row = top + 32 * r;
      x[r] = row == c ? As<T>(1.0) : x[r] * factor;
      if (p.triangle && warp < 2 && row < p.rows) {
        static_cast<T*>(p.vectors)[row + Index{c + warp * Panel::kWidest} * p.rows] =
            warp ? x[r] * tau : x[r];
      }
    }
    each([&](int k, int r, int row, int col) {
      if (col > c) a[k][r] = a[k][r] - x[r] * weights[k];
      if (col == c && row >= c) a[k][r] = row == c ? beta : x[r];
    });
  }
  each([&](int k, int r, int row, int col) {
    if (row < p.rows && col < p.cols) matrix[row + col * p.ld] = a[k][r];
  });
}

#define DISTLINALG_PANEL_KERNEL(letter, T)                                         \
  extern "C" __global__ void __launch_bounds__(256) FactorPanel##letter(Panel p) { \
    FactorPanel<T>(p);                                                             \
  }
DISTLINALG_FOR_TYPES(DISTLINALG_PANEL_KERNEL)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_PANEL_CUH_
