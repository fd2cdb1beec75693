// The little that NVIDIA's libraries do not do. Compiled by NVRTC, so there are no headers.

using Index = long long;

__device__ Index ThreadIndex() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }

// The array of pointers that batched cuBLAS and cuSOLVER calls take.
extern "C" __global__ void FillPointers(char** pointers, char* first, Index stride, Index count) {
  const Index i = ThreadIndex();
  if (i < count) pointers[i] = first + i * stride;
}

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
