// A Hermitian matrix times a few vectors, from half of its entries. Of each tile and its mirror
// image one is read, and serves for both. They alternate as on a chessboard, so that every block of
// the matrix has half of its tiles to read. Nothing is summed across warps, so all runs round
// alike.
#ifndef XLA_EXT_CUDA_HEMV_CUH_
#define XLA_EXT_CUDA_HEMV_CUH_

#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

// A warp takes a tile, in strips that give each lane a few columns.
template <typename T>
void MultiplyHermitian(const Hemv& p) {
  constexpr int kSide = Hemv::kSide, kVectors = Hemv::kVectors, kRows = 8 / kVectors;
  constexpr int kCols = sizeof(T) == 16 ? 2 : 32 / sizeof(T);
  const Index warp = (Index{blockIdx.x} * blockDim.x + threadIdx.x) / 32;
  const int lane = Warp::first(), i = warp / Hemv::Tiles(p.cols), j = warp % Hemv::Tiles(p.cols);
  if (i >= Hemv::Tiles(p.rows)) return;
  const int first_row = p.corner[0], first_col = p.corner[1];
  const int global_i = first_row / kSide + i, global_j = first_col / kSide + j;
  const int top = max(global_i * kSide - first_row, 0), left = max(global_j * kSide - first_col, 0);
  const int bottom = min((global_i + 1) * kSide - first_row, p.rows);
  const int right = min((global_j + 1) * kSide - first_col, p.cols);
  const T *a = static_cast<const T*>(p.block), *x = static_cast<const T*>(p.vectors);
  T* across = static_cast<T*>(p.across) + Index{j} * p.rows * kVectors;
  T* down = static_cast<T*>(p.down) + Index{i} * p.cols * kVectors;
  const bool read = (global_i <= global_j) == ((global_i + global_j) % 2 == 0);
  for (int at = top * kVectors + lane; at < bottom * kVectors; at += 32) across[at] = T{};
  if (!read || global_i == global_j) {
    for (int at = left * kVectors + lane; at < right * kVectors; at += 32) down[at] = T{};
  }
  __syncwarp();

  for (int start = left; read && start < right; start += 32 * kCols) {
    T factors[kCols][kVectors], mirrored[kCols][kVectors] = {};
    auto each = [&](auto f) {
#pragma unroll
      for (int c = 0; c < kCols; ++c) {
#pragma unroll
        for (int v = 0; v < kVectors; ++v) f(c, v, start + 32 * c + lane);
      }
    };
    each([&](int c, int v, int col) {
      factors[c][v] = col < right ? x[(first_col + col) * kVectors + v] : T{};
    });
    for (int row = top; row < bottom; row += kRows) {
      T entries[kRows][kCols], sums[8] = {};
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        each([&](int c, int v, int col) {
          if (v == 0)
            entries[r][c] =
                row + r < bottom && col < right ? a[Index{row + r} * p.cols + col] : T{};
        });
      }
      const int place = row * kVectors + lane / 4;
      const bool keeper = lane % 4 == 0 && place < bottom * kVectors;
      const T earlier = keeper ? across[place] : T{};
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        each([&](int c, int v, int) {
          const T other = x[(first_row + min(row + r, bottom - 1)) * kVectors + v];
          sums[r * kVectors + v] = sums[r * kVectors + v] + entries[r][c] * factors[c][v];
          mirrored[c][v] = mirrored[c][v] + Conj(entries[r][c]) * other;
        });
      }
      const T sum = SumEight(sums);
      if (keeper) across[place] = earlier + sum;
    }
    each([&](int c, int v, int col) {
      if (col < right && global_i != global_j) down[col * kVectors + v] = mirrored[c][v];
    });
  }
}

#define DISTLINALG_HEMV_KERNEL(letter, T)                                                          \
  extern "C" __global__ void __launch_bounds__(Hemv::kThreads) MultiplyHermitian##letter(Hemv p) { \
    MultiplyHermitian<T>(p);                                                                       \
  }
DISTLINALG_FOR_TYPES(DISTLINALG_HEMV_KERNEL)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_HEMV_CUH_
