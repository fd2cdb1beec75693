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

// The factor for an equation that keeps the reciprocal of its pivot finite.
template <typename W>
double Lift(W pivot) {
  return Size(pivot) < 0x1p-1000 ? 0x1p64 : 1;
}

inline double Reciprocal(double y) { return 1 / y; }

// Smith's formula, which rounds only once if y is real. Halves keep its sum in range.
inline Complex<double> Reciprocal(Complex<double> y) {
  const bool flat = fabs(y.re) >= fabs(y.im);
  const double large = flat ? y.re : y.im, small = flat ? y.im : y.re, ratio = small / large;
  const double scale = 0.5 / (0.5 * large + 0.5 * small * ratio);
  return {flat ? scale : ratio * scale, flat ? -ratio * scale : -scale};
}

// The function that divides by y.
template <typename R>
auto DivisionBy(R y) {
  return [y](R x) { return x / y; };
}

// A power of 2 first brings y near 1, which keeps its square in range.
template <typename R>
auto DivisionBy(Complex<R> y) {
  constexpr int kMost = sizeof(R) == 4 ? 126 : 1022;
  const R scale = ldexp(R(1), -max(-kMost, min(ilogb(fmax(fabs(y.re), fabs(y.im))), kMost)));
  const Complex<R> reciprocal = Conj(y * scale) * (1 / Square(y * scale));
  return [=](Complex<R> x) { return x * scale * reciprocal; };
}

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_PIVOTS_CUH_
