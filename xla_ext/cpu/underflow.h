#ifndef XLA_EXT_CPU_UNDERFLOW_H_
#define XLA_EXT_CPU_UNDERFLOW_H_

#include <cfenv>
#include <cmath>
#include <limits>

#include "xla_ext/common/matrix.h"

namespace distlinalg {

// XLA's threads flush subnormal numbers to zero, and with them the reciprocal of a huge pivot, or a
// part of a complex one. While one of these lives the thread keeps them, if one of these `divisors`
// comes near that. Otherwise they would only cost time.
class GradualUnderflow {
 public:
  explicit GradualUnderflow(const Matrix& divisors)
      : active_(IsDouble(divisors.type) ? Huge<double>(divisors) : Huge<float>(divisors)) {
    if (active_) std::fegetenv(&original_), std::fesetenv(FE_DFL_ENV);
  }

  GradualUnderflow(const GradualUnderflow&) = delete;

  ~GradualUnderflow() {
    if (active_) std::fesetenv(&original_);
  }

 private:
  template <typename R>
  static bool Huge(const Matrix& a) {
    const R limit = std::sqrt(std::numeric_limits<R>::max());
    const int64_t parts = IsComplex(a.type) ? 2 : 1;
    int found = 0;
    for (int64_t j = 0; j < a.cols; ++j) {
      const R* column = reinterpret_cast<const R*>(a.data) + parts * j * a.ld;
      for (int64_t i = 0; i < parts * a.rows; ++i) found |= std::abs(column[i]) > limit;
    }
    return found;
  }

  const bool active_;
  std::fenv_t original_;
};

}  // namespace distlinalg

#endif  // XLA_EXT_CPU_UNDERFLOW_H_
