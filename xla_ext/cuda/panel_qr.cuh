// Householder QR of a panel of up to 64 columns, which the blocks of threads hold in registers.
// A column takes one sum over the blocks, after which all blocks know its products with all other
// columns. The columns' squares must not overflow.
#ifndef XLA_EXT_CUDA_PANEL_QR_CUH_
#define XLA_EXT_CUDA_PANEL_QR_CUH_

#include "xla_ext/cuda/letters.cuh"
#include "xla_ext/cuda/panel.h"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

// Each four lanes have an x and a y. Takes x to its sum over the blocks, by groups of 16, and y to
// block 0's.
template <typename T>
void SumOverBlocks(void* board, int round, T& x, T& y) {
  constexpr int kGroup = 16, kWidth = Panel::kWidest;
  const int blocks = gridDim.x, groups = (blocks - 1) / kGroup + 1, part = threadIdx.x % 4;
  Letter<T>* of_y =
      static_cast<Letter<T>*>(board) + round % 2 * kWidth * (1 + kGroup + blocks) + threadIdx.x / 4;
  Letter<T>*of_groups = of_y + kWidth, *of_blocks = of_groups + kGroup * kWidth;
  auto collect = [&](const Letter<T>* letters, int count) {
    T terms[kGroup / 4] = {};
    __syncwarp();
    for (bool complete = false; !complete;) {
      complete = of_y->Peek(y, round);
#pragma unroll
      for (int k = 0; k < kGroup / 4; ++k) {
        if (part + 4 * k < count)
          complete &= letters[(part + 4 * k) * kWidth].Peek(terms[k], round);
      }
    }
    x = Warp::Sum<4>(terms[0] + terms[1] + (terms[2] + terms[3]));
  };
  if (part == 0) of_blocks[blockIdx.x * kWidth].Post(x, round);
  if (part == 1 && blockIdx.x == 0) of_y->Post(y, round);
  if (groups == 1) return collect(of_blocks, blocks);
  if (blockIdx.x % kGroup == 0) {
    collect(of_blocks + blockIdx.x * kWidth, min(kGroup, blocks - static_cast<int>(blockIdx.x)));
    if (part == 0) of_groups[blockIdx.x / kGroup * kWidth].Post(x, round);
  }
  collect(of_groups, groups);
}

// What the warp that has a column makes of its sum.
template <typename T>
struct Verdict {
  T tau, factor, beta;
  Real<T> more;  // If not zero, the column is to be multiplied by this and summed again.
};

template <typename T>
Verdict<T> Judge(T head, Real<T> tail, double scale, bool last) {
  using R = Real<T>;
  // Below this square, a column's products with others might underflow.
  constexpr R kSmall = sizeof(R) == 4 ? 0x1p-20 : 0x1p-100;
  const Wide<T> scaled = As<Wide<T>>(head) * scale;
  const double square = IsZero(head) ? tail : fmax(tail + Square(scaled), 0x1p-1000);
  if (square > 0 && square < kSmall && !last) {
    return {{}, {}, {}, R(ldexp(1.0, min(-ilogb(square) / 2, sizeof(R) == 4 ? 63 : 500)))};
  }
  const Reflector<Wide<T>> h(scaled, square, tail != 0);
  return {As<T>(h.tau), As<T>(h.factor), As<T>(scale == 1 ? h.beta : h.beta / scale), 0};
}

// A warp has every eighth column of its block's rows, and a lane every 32nd of those rows. A warp's
// columns take turns in its first slot.
template <typename T>
void FactorQrPanel(const QrPanel& p) {
  using R = Real<T>;
  constexpr int kRows = QrPanel::BlockRows(sizeof(T)) / 32, kSlots = 8, kWarps = 8, kAttempts = 3;
  constexpr R kTiny = sizeof(R) == 4 ? 0x1p-126 : 0x1p-1022;
  __shared__ T column[32 * kRows];
  __shared__ Verdict<T> verdicts[2];
  const int lane = Warp::first(), warp = threadIdx.x / 32, top = blockIdx.x * 32 * kRows + lane;
  T *matrix = static_cast<T*>(p.data), a[kSlots][kRows], x[kRows];
  auto each = [&](auto f) {
#pragma unroll
    for (int k = 0; k < kSlots; ++k) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) f(k, r);
    }
  };
  int turn = 0;
  auto in_slot = [&](int k) { return warp + kWarps * ((k + turn) % kSlots); };
  each([&](int k, int r) {
    const int row = top + 32 * r, col = in_slot(k);
    a[k][r] = row < p.rows && col < p.cols ? matrix[row + col * p.ld] : T{};
  });

  for (int c = 0, round = kAttempts * p.first; c < p.cols; ++c) {
    const bool owner = warp == c % kWarps;
    if (owner) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) column[lane + 32 * r] = top + 32 * r > c ? a[0][r] : T{};
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < kRows; ++r) x[r] = column[lane + 32 * r];
    double scale = 1;
    T product, across = {};  // x^H (my four lanes' column), and that column's entry in row c
    Verdict<T> h;
    for (int attempt = 1;; ++attempt) {
      T sums[kSlots] = {};
      each([&](int k, int r) { sums[k] = sums[k] + Conj(x[r]) * a[k][r]; });
      if (owner) {
        // The square of a tail that is not zero must not be.
        R square = 0;
#pragma unroll
        for (int r = 0; r < kRows; ++r) square += IsZero(x[r]) ? 0 : fmax(Square(x[r]), kTiny);
        sums[0] = As<T>(square);
      }
      product = SumEight(sums);
      if (blockIdx.x == 0) {
#pragma unroll
        for (int k = 0; k < kSlots; ++k) {
          const T entry = Opposite(c < 32 ? a[k][0] : a[k][1], lane ^ c % 32);
          if (lane / 4 == k) across = entry;
        }
      }
      SumOverBlocks(p.board, ++round, product, across);
      if (owner && lane == 0)
        verdicts[round % 2] = Judge(across, Re(product), scale, attempt == kAttempts);
      __syncthreads();
      h = verdicts[round % 2];
      if (h.more == 0) break;
      scale *= h.more;
#pragma unroll
      for (int r = 0; r < kRows; ++r) x[r] = x[r] * h.more;
    }

    const int mine = in_slot(lane / 4);
    T weight = Conj(h.tau) * (across + Conj(h.factor) * product);  // conj(tau) v^H (my column)
    if (blockIdx.x == 0 && lane % 4 == 0) {
      if (mine == c) static_cast<T*>(p.tau)[c] = h.tau;
      if (p.triangle) static_cast<T*>(p.triangle)[c + mine * Panel::kWidest] = weight;
    }
    if (mine <= c) weight = T{};
    T weights[kSlots];
#pragma unroll
    for (int k = 0; k < kSlots; ++k) weights[k] = Opposite(weight, lane ^ 4 * k);
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      x[r] = r < 2 && top + 32 * r == c ? As<T>(1.0) : x[r] * h.factor;
    each([&](int k, int r) { a[k][r] = a[k][r] - x[r] * weights[k]; });
    if (owner) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int row = top + 32 * r;
        if (row >= c) a[0][r] = row == c ? h.beta : x[r];
        if (!p.triangle || row >= p.rows) continue;
        T* v = static_cast<T*>(p.vectors) + row + Index{c} * p.rows;
        v[0] = x[r], v[Index{Panel::kWidest} * p.rows] = x[r] * h.tau;
      }
    }
    if (c % kWarps == kWarps - 1) {
      ++turn;
#pragma unroll
      for (int r = 0; r < kRows; ++r) x[r] = a[0][r];
      each([&](int k, int r) { a[k][r] = k + 1 < kSlots ? a[(k + 1) % kSlots][r] : x[r]; });
    }
  }
  each([&](int k, int r) {
    const int row = top + 32 * r, col = in_slot(k);
    if (row < p.rows && col < p.cols) matrix[row + col * p.ld] = a[k][r];
  });
}

#define DISTLINALG_QR_KERNEL(letter, T)                                                \
  extern "C" __global__ void __launch_bounds__(256) FactorQrPanel##letter(QrPanel p) { \
    FactorQrPanel<T>(p);                                                               \
  }
DISTLINALG_FOR_TYPES(DISTLINALG_QR_KERNEL)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_PANEL_QR_CUH_
