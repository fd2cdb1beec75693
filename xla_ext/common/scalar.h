// Arithmetic for kernels that are written once for real and complex numbers. NVRTC compiles this
// too. std::complex would check each product for NaN, which keeps loops from being vectorized.
#ifndef XLA_EXT_COMMON_SCALAR_H_
#define XLA_EXT_COMMON_SCALAR_H_

#ifndef __CUDACC__
#include <math.h>
#endif

namespace distlinalg {

using Index = long long;

template <typename R>
struct Complex {
  friend Complex operator+(const Complex& a, const Complex& b) {
    return {a.re + b.re, a.im + b.im};
  }
  friend Complex operator-(const Complex& a, const Complex& b) {
    return {a.re - b.re, a.im - b.im};
  }
  template <typename S>
  Complex operator*(const Complex<S>& b) const {
    return {re * b.re - im * b.im, re * b.im + im * b.re};
  }
  Complex operator*(const R& b) const { return {re * b, im * b}; }

  R re, im;
};

// The parts of a number, and its counterpart in double precision.
template <typename T>
struct Parts {
  using Real = T;
  using Wide = double;
  static T Of(double re, double) { return re; }
  static Real Re(T x) { return x; }
  static Real Im(T) { return 0; }
  static T Conj(T x) { return x; }
};

template <typename R>
struct Parts<Complex<R>> {
  using Real = R;
  using Wide = Complex<double>;
  static Complex<R> Of(double re, double im) { return {R(re), R(im)}; }
  static Real Re(Complex<R> x) { return x.re; }
  static Real Im(Complex<R> x) { return x.im; }
  static Complex<R> Conj(Complex<R> x) { return {x.re, -x.im}; }
};

template <typename T>
using Real = typename Parts<T>::Real;
template <typename T>
using Wide = typename Parts<T>::Wide;

template <typename T>
Real<T> Re(T x) {
  return Parts<T>::Re(x);
}
template <typename T>
Real<T> Im(T x) {
  return Parts<T>::Im(x);
}
template <typename T>
T Conj(T x) {
  return Parts<T>::Conj(x);
}
template <typename U, typename T>
U As(T x) {
  return Parts<U>::Of(Re(x), Im(x));
}
template <typename T>
Real<T> Square(T x) {
  return Re(x * Conj(x));
}
// The modulus, to a factor of sqrt(2).
template <typename T>
double Size(T x) {
  return fabs(Re(x)) + fabs(Im(x));
}
template <typename T>
bool IsZero(T x) {
  return Re(x) == 0 && Im(x) == 0;
}

// A few numbers that are summed together.
template <int kSize>
struct Terms {
  double of[kSize];
};

// A vector whose square is below kSmallSquare is multiplied by kEnlarge before it is reflected.
constexpr double kSmallSquare = 0x1p-800, kEnlarge = 0x1p600;

// As LAPACK's larfg: with v = (1, tail * factor), (I - tau v v^H)^H takes (head, tail) to beta e1.
template <typename W>
struct Reflector {
  // `square` is that of the whole vector.
  Reflector(W head, double square, bool has_tail) : beta(Re(head)) {
    if (!has_tail && Im(head) == 0) return;
    beta = -copysign(sqrt(square), Re(head));
    const W gap = head - As<W>(beta);
    tau = gap * (-1 / beta), factor = Conj(gap) * (1 / Square(gap));
  }

  double beta;
  W tau = {}, factor = {};
};

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_SCALAR_H_
