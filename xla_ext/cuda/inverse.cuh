// Inverts small positive-definite matrices in place, by Gauss and Jordan's method. A block of
// 16 x 16 threads holds one in registers. A pivot that is not positive makes it all NaN.
#ifndef XLA_EXT_CUDA_INVERSE_CUH_
#define XLA_EXT_CUDA_INVERSE_CUH_

#include "xla_ext/cuda/operands.h"

namespace distlinalg {

template <typename T>
void InvertPositive(T* matrices, int n) {
  constexpr int kSide = 16, kEach = kLargestInverse / kSide;
  __shared__ T rows[2][kLargestInverse], cols[2][kLargestInverse];  // for odd and even pivots
  const int tx = threadIdx.x % kSide, ty = threadIdx.x / kSide;
  T *matrix = matrices + Index{blockIdx.x} * n * n, a[kEach][kEach];
  auto each = [&](auto f) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
#pragma unroll
      for (int j = 0; j < kEach; ++j) f(i, j, tx + kSide * i, ty + kSide * j);
    }
  };
  // The mean with its adjoint: a Schur complement's asymmetry would be magnified at each level.
  each([&](int i, int j, int row, int col) {
    a[i][j] = max(row, col) < n ? (matrix[row + col * n] + Conj(matrix[col + row * n])) * 0.5 : T{};
  });
#pragma unroll
  for (int slot = 0; slot < kEach; ++slot) {
#pragma unroll 1
    for (int k = kSide * slot; k < min(kSide * (slot + 1), n); ++k) {
      each([&](int i, int j, int row, int col) {
        if (i == slot && row == k) rows[k % 2][col] = a[i][j];
        if (j == slot && col == k) cols[k % 2][row] = a[i][j];
      });
      __syncthreads();
      const double pivot = Re(rows[k % 2][k]), scale = pivot > 0 ? 1 / pivot : nan("");
      each([&](int i, int j, int row, int col) {
        const bool in_row = i == slot && row == k, in_col = j == slot && col == k;
        T down = cols[k % 2][row], across = rows[k % 2][col];
        if (in_row) down = As<T>(-1.0), a[i][j] = T{};
        if (in_col) across = As<T>(1.0), a[i][j] = T{};
        a[i][j] = a[i][j] - down * (across * scale);
      });
    }
  }
  each([&](int i, int j, int row, int col) {
    if (max(row, col) < n) matrix[row + col * n] = a[i][j];
  });
}

extern "C" __global__ void InvertPositiveD(double* a, int n) { InvertPositive(a, n); }
extern "C" __global__ void InvertPositiveZ(Complex<double>* a, int n) { InvertPositive(a, n); }

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_INVERSE_CUH_
