// Singular values of a bidiagonal matrix by bisection, as a kernel for Backend::Map. NVRTC compiles
// this too.
//
// They are eigenvalues of the tridiagonal matrix with a zero diagonal and `entries` beside it,
// whose Sturm counts are exact for entries a few eps away. So each has high relative accuracy.
#ifndef XLA_EXT_COMMON_BISECTION_H_
#define XLA_EXT_COMMON_BISECTION_H_

#include "xla_ext/common/scalar.h"

namespace distlinalg {

struct Bisection {
  static constexpr char kName[] = "BisectBidiagonal";
  static constexpr int kValues = 32;  // to an element

  template <typename Lanes>
  void operator()(Index element, Lanes lanes) const {
    constexpr double kTiny = 0x1p-1020;
    for (int k = lanes.first(); k < kValues && element * kValues + k < n; k += lanes.kCount) {
      const Index number = element * kValues + k;
      double low = kTiny, high = bound + kTiny;
      while (high - low > tolerance * high) {
        // The exponent first, and then the digits.
        const double x = high > 2 * low ? sqrt(low) * sqrt(high) : (low + high) / 2;
        double q = x;
        int above = 0;
        for (Index i = 0; i < 2 * n - 1; ++i) {
          q = x - entries[i] / q * entries[i];
          above += q < 0, q = q == 0 ? kTiny : q;
        }
        (above > number ? low : high) = x;
      }
      values[number] = high > 2 * kTiny ? high : 0;
    }
  }

  const double* entries;  // d0, e0, d1, e1, ...
  Index n;
  double bound, tolerance;  // on the largest value; at least 2^-52
  double* values;           // descending
};

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_BISECTION_H_
