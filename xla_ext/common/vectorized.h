// For a CPU's loops that no BLAS routine covers.
#ifndef XLA_EXT_COMMON_VECTORIZED_H_
#define XLA_EXT_COMMON_VECTORIZED_H_

#include <numeric>

#include "xla_ext/common/matrix.h"
#include "xla_ext/common/scalar.h"

// Compiles a function, with all that it calls, for each width of the processors' vectors.
#define DISTLINALG_VECTORIZED \
  __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
// The same where every processor must round alike. It has no fused products to choose from, since
// GCC 12 takes them for complex numbers even under -ffp-contract=off.
#define DISTLINALG_REPRODUCIBLE __attribute__((flatten, target_clones("avx2", "default")))

namespace distlinalg {

// The lanes of a kernel of Backend::Map on a CPU. A GPU's are a Warp.
struct OneLane {
  static constexpr int kCount = 1;

  static int first() { return 0; }

  // Joins the terms f(i) for i from `begin` to `end`, in one order on any processor.
  template <int kSize, typename F, typename Join>
  static Terms<kSize> Fold(Index begin, Index end, double unit, Join join, F f) {
    constexpr int kWays = 8;
    double partial[kSize][kWays];
    std::fill_n(partial[0], kSize * kWays, unit);
    auto take = [&](Index i, int way) {
      const Terms<kSize> terms = f(i + way);
      for (int k = 0; k < kSize; ++k) partial[k][way] = join(partial[k][way], terms.of[k]);
    };
    for (; begin + kWays <= end; begin += kWays) {
#pragma GCC unroll 1
      for (int way = 0; way < kWays; ++way) take(begin, way);
    }
    for (int way = 0; begin + way < end; ++way) take(begin, way);
    Terms<kSize> total;
    for (int k = 0; k < kSize; ++k)
      total.of[k] = std::accumulate(partial[k], partial[k] + kWays, unit, join);
    return total;
  }
};

template <typename Kernel>
DISTLINALG_REPRODUCIBLE void MapOnHost(int64_t count, const Kernel kernel) {
  for (int64_t i = 0; i < count; ++i) kernel(i, OneLane{});
}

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

#endif  // XLA_EXT_COMMON_VECTORIZED_H_
