// LU with partial pivoting of a panel of up to 64 columns, which the blocks of threads hold in
// shared memory. For each column, every block offers its best row to all.
#ifndef XLA_EXT_CUDA_PANEL_LU_CUH_
#define XLA_EXT_CUDA_PANEL_LU_CUH_

#include "xla_ext/cuda/letters.cuh"
#include "xla_ext/cuda/panel.h"
#include "xla_ext/cuda/pivots.cuh"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

// The larger wins, and then the earlier. No size is NaN.
struct Candidate {
  void Meet(double other_size, int other_row) {
    if (other_size > size || (other_size == size && other_row < row))
      *this = {other_size, other_row};
  }

  template <int kLanes = Warp::kCount>
  void MeetWarp() {
    for (int bit = kLanes / 2; bit > 0; bit /= 2) Meet(Opposite(size, bit), Opposite(row, bit));
  }

  double size = -1;
  int row = 0;
};

template <typename T>
void FactorLuPanel(const LuPanel& p, T* mine) {
  constexpr int kWarps = LuPanel::kThreads / Warp::kCount, kWidth = Panel::kWidest, kAtOnce = 8;
  __shared__ double sizes[kWarps];
  __shared__ int rows[kWarps];
  __shared__ T u[kWidth];
  const int t = threadIdx.x, lane = Warp::first(), blocks = gridDim.x, top = blockIdx.x * p.share;
  const int count = min(p.share, p.rows - top);
  T* matrix = static_cast<T*>(p.data) + top;
  for (int r = t; r < count; r += LuPanel::kThreads) {
#pragma unroll 8
    for (int j = 0; j < p.cols; ++j) mine[r + j * p.share] = matrix[r + j * p.ld];
  }

  for (int c = 0; c < p.cols; ++c) {
    Candidate best;
    for (int r = t; r < count; r += LuPanel::kThreads) {
      if (top + r >= c) best.Meet(PivotSize(mine[r + c * p.share]), top + r);
    }
    best.MeetWarp();
    if (lane == 0) sizes[t / Warp::kCount] = best.size, rows[t / Warp::kCount] = best.row;
    __syncthreads();
    if (t < kWidth) {
      // The sizes and the numbers of the rows that are offered; row c, and then those rows
      const int round = p.first + c + 1;
      char* board =
          static_cast<char*>(p.board) + round % 2 * Panel::BoardBytes(blocks, sizeof(T)) / 2;
      auto* offers = reinterpret_cast<Letter<double>*>(board);
      auto* numbers = reinterpret_cast<Letter<int>*>(offers + Panel::kMostBlocks);
      auto* head = reinterpret_cast<Letter<T>*>(numbers + Panel::kMostBlocks) + t;
      best.Meet(sizes[lane % kWarps], rows[lane % kWarps]), best.MeetWarp<kWarps>();
      if (t == 0)
        offers[blockIdx.x].Post(best.size, round), numbers[blockIdx.x].Post(best.row, round);
      if (t < p.cols)
        head[(1 + blockIdx.x) * kWidth].Post(mine[best.row - top + t * p.share], round);
      if (t < p.cols && top == 0) head->Post(mine[c + t * p.share], round);
      __syncwarp();
      double offered[Panel::kMostBlocks / Warp::kCount];
      auto each = [&](auto f) {
#pragma unroll
        for (int i = 0; i < Panel::kMostBlocks; i += Warp::kCount) {
          if (i + lane < blocks) f(i + lane, offered[i / Warp::kCount]);
        }
      };
      for (bool complete = false; !complete;) {
        complete = true;
        each([&](int block, double& size) { complete &= offers[block].Peek(size, round); });
      }
      Candidate winner;  // with a block in place of a row
      each([&](int block, double size) { winner.Meet(size, block); });
      winner.MeetWarp();
      if (t < p.cols) {
        T displaced, risen;
        while (!(head->Peek(displaced, round) & head[(1 + winner.row) * kWidth].Peek(risen, round) &
                 numbers[winner.row].Peek(best.row, round))) {
        }
        u[t] = risen;
        if (winner.row == blockIdx.x) mine[best.row - top + t * p.share] = displaced;
        if (top == 0) mine[c + t * p.share] = risen;
      }
      if (t == 0 && top == 0) p.pivots[c] = p.first + best.row + 1;
    }
    __syncthreads();
    const T pivot = u[c];
    const auto divide = DivisionBy(pivot);
    for (int r = t; r < count && !IsZero(pivot); r += LuPanel::kThreads) {
      if (top + r <= c) continue;
      T* row = mine + r;
      const T l = row[c * p.share] = divide(row[c * p.share]);
      for (int j = c + 1; j < p.cols; j += kAtOnce) {
        T x[kAtOnce];
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) {
          if (j + k < p.cols) x[k] = row[(j + k) * p.share] - l * u[j + k];
        }
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) {
          if (j + k < p.cols) row[(j + k) * p.share] = x[k];
        }
      }
    }
  }
  for (int r = t; r < count; r += LuPanel::kThreads) {
    for (int j = 0; j < p.cols; ++j) matrix[r + j * p.ld] = mine[r + j * p.share];
  }
}

extern __shared__ __align__(16) char dynamic_memory[];

#define DISTLINALG_LU_KERNEL(letter, T)                           \
  extern "C" __global__ void __launch_bounds__(LuPanel::kThreads) \
      FactorLuPanel##letter(LuPanel p) {                          \
    FactorLuPanel(p, reinterpret_cast<T*>(dynamic_memory));       \
  }
DISTLINALG_FOR_TYPES(DISTLINALG_LU_KERNEL)

// Carries that panel's interchanges out in the columns of `matrix`, with a block of threads to
// each, and two threads to a pivot. It skips so many from the panel's first. An entry has so many
// words.
extern "C" __global__ void InterchangeRows(LuPanel p, int* matrix, int skipped, int words) {
  __shared__ int swaps[LuPanel::kWidest];
  const int t = threadIdx.x, col = blockIdx.x + (blockIdx.x >= p.first ? skipped : 0);
  if (t < p.cols) swaps[t] = p.pivots[t] - 1 - p.first;
  __syncthreads();
  const int target = t < p.cols ? t : swaps[t - p.cols];
  int source = target, entry[4];
  for (int i = p.cols - 1; i >= 0; --i)
    source = source == i ? swaps[i] : source == swaps[i] ? i : source;
  int* column = matrix + (p.first + col * p.ld) * words;
#pragma unroll
  for (int k = 0; k < 4; ++k) entry[k] = k < words ? column[Index{source} * words + k] : 0;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    if (k < words) column[Index{target} * words + k] = entry[k];
  }
}

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_PANEL_LU_CUH_
