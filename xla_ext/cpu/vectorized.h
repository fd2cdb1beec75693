// For loops that no BLAS routine covers.
#ifndef XLA_EXT_CPU_VECTORIZED_H_
#define XLA_EXT_CPU_VECTORIZED_H_

#include "xla_ext/common/matrix.h"
#include "xla_ext/common/scalar.h"

// Compiles a function, with all that it calls, for each width of the processors' vectors.
#define DISTLINALG_VECTORIZED \
  __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))

namespace distlinalg {

// Calls f with a zero of this type.
template <typename F>
void WithType(Type type, F f) {
  switch (type) {
    case Type::kS:
      return f(float{});
    case Type::kD:
      return f(double{});
    case Type::kC:
      return f(Complex<float>{});
    case Type::kZ:
      return f(Complex<double>{});
  }
}

}  // namespace distlinalg

#endif  // XLA_EXT_CPU_VECTORIZED_H_
