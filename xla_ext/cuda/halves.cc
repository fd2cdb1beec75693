#include "xla_ext/cuda/halves.h"

#include <cmath>

namespace distlinalg {
namespace {

// The largest entry is brought just under 2^14, where half precision ends at 2^16.
constexpr int kTopExponent = 14, kWidestShift = 48;
constexpr int64_t kAlignment = 64;  // entries
constexpr int64_t kRowsPerThread = 16;

// The kernels give a warp a stretch of one column.
int64_t Threads(const Matrix& m) {
  const int64_t stretch = kWarpSize * kRowsPerThread;
  return (m.rows + stretch - 1) / stretch * kWarpSize * m.cols;
}

}  // namespace

HalfProduct::HalfProduct(Stream& stream, int passes, Operand a, Operand b)
    : passes_(passes), reals_(IsComplex(a.stored.type) ? 2 : 1), depth_(a.cols() * reals_) {
  float largest[2];
  float* found = static_cast<float*>(stream.Allocate(sizeof(largest)));
  stream.Fill(found, 0, sizeof(largest));
  for (const Matrix* m : {&a.stored, &b.stored}) {
    stream.Launch("FindLargest", Threads(*m), m->data, m->rows, m->cols, m->ld, reals_,
                  found + (m == &b.stored));
  }
  stream.CopyToHost(largest, found, sizeof(largest));
  left_ = Convert(stream, a, true, largest[0]);
  right_ = Convert(stream, b, false, largest[1]);
}

HalfProduct::Factor HalfProduct::Convert(Stream& stream, const Operand& x, bool left,
                                         float largest) const {
  const int64_t outer = left ? x.rows() * reals_ : x.cols(), inner = depth_ * passes_;
  const bool outer_first = left != x.adjoint;  // as it is stored, so that nothing is transposed
  const int64_t ld = ((outer_first ? outer : inner) + kAlignment - 1) / kAlignment * kAlignment;
  int exponent = 0;
  if (std::isfinite(largest)) std::frexp(largest, &exponent);
  const Factor factor{
      static_cast<uint16_t*>(stream.Allocate(ld * (outer_first ? inner : outer) * 2)),
      outer_first ? 1 : ld, outer_first ? ld : 1, std::min(kTopExponent - exponent, kWidestShift)};
  const Matrix& m = x.stored;
  stream.Launch("SplitInHalves", Threads(m), m.data, m.rows, m.cols, m.ld, reals_, int{left},
                int{x.adjoint}, std::ldexp(1.0f, factor.exponent), passes_, depth_, factor.data,
                factor.outer_stride, factor.inner_stride);
  return factor;
}

void HalfProduct::Block(cublasHandle_t blas, double alpha, int64_t row, int64_t col, double beta,
                        Matrix c) const {
  const float scaled = std::ldexp(alpha, -left_.exponent - right_.exponent), kept = beta;
  const bool left_plain = left_.outer_stride == 1, right_plain = right_.inner_stride == 1;
  DISTLINALG_CALL(Cublas, cublasGemmEx_64, blas, left_plain ? CUBLAS_OP_N : CUBLAS_OP_T,
                  right_plain ? CUBLAS_OP_N : CUBLAS_OP_T, c.rows * reals_, c.cols,
                  depth_ * passes_, &scaled, left_.data + row * reals_ * left_.outer_stride,
                  CUDA_R_16F, left_.outer_stride * left_.inner_stride,
                  right_.data + col * right_.outer_stride, CUDA_R_16F,
                  right_.outer_stride * right_.inner_stride, &kept, c.data, CUDA_R_32F,
                  c.ld * reals_, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

}  // namespace distlinalg
