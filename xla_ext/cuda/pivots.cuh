// The size of a pivot, and division by one.
#ifndef XLA_EXT_CUDA_PIVOTS_CUH_
#define XLA_EXT_CUDA_PIVOTS_CUH_

#include "xla_ext/common/scalar.h"

namespace distlinalg {

template <typename T>
double PivotSize(T x) {
  const double size = fabs(double{Re(x)}) + fabs(double{Im(x)});
  return size == size ? size : 0x1p1023;
}

template <typename R>
R Quotient(R x, R y) {
  return x / y;
}

// Dividing both by y's size first keeps it from overflowing.
template <typename R>
Complex<R> Quotient(Complex<R> x, Complex<R> y) {
  const R size = fmax(fabs(y.re), fabs(y.im));
  const Complex<R> phase{y.re / size, y.im / size};
  return Complex<R>{x.re / size, x.im / size} * (Conj(phase) * (1 / Square(phase)));
}

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_PIVOTS_CUH_
