// What the kernels' threads do together, and the kernels' names for the four types. A sum over a
// warp gives each lane the same bits.
#ifndef XLA_EXT_CUDA_WARP_CUH_
#define XLA_EXT_CUDA_WARP_CUH_

#include "xla_ext/common/scalar.h"

#define DISTLINALG_FOR_TYPES(define) \
  define(S, float) define(D, double) define(C, Complex<float>) define(Z, Complex<double>)

namespace distlinalg {

// The x of the lane whose number differs from mine in these bits.
template <typename T>
T Opposite(T x, int bits) {
  return __shfl_xor_sync(~0u, x, bits);
}
template <typename R>
Complex<R> Opposite(Complex<R> x, int bits) {
  return {Opposite(x.re, bits), Opposite(x.im, bits)};
}

inline double FromLane(double x, int lane) { return __shfl_sync(~0u, x, lane); }
inline Complex<double> FromLane(Complex<double> x, int lane) {
  return {FromLane(x.re, lane), FromLane(x.im, lane)};
}

struct Warp {
  static constexpr int kCount = 32;

  static int first() { return threadIdx.x % kCount; }

  // Over each set of kLanes neighbours.
  template <int kLanes = kCount, typename T>
  static T Sum(T x) {
#pragma unroll
    for (int bit = kLanes / 2; bit > 0; bit /= 2) x = x + Opposite(x, bit);
    return x;
  }

  // Joins the terms f(i) for i from `begin` to `end`.
  template <int kSize, typename F, typename Join>
  static Terms<kSize> Fold(Index begin, Index end, double unit, Join join, F f) {
    Terms<kSize> total;
    for (double& x : total.of) x = unit;
    for (Index i = begin + first(); i < end; i += kCount) {
      const Terms<kSize> terms = f(i);
      for (int k = 0; k < kSize; ++k) total.of[k] = join(total.of[k], terms.of[k]);
    }
    for (double& x : total.of) {
      for (int bit = kCount / 2; bit > 0; bit /= 2) x = join(x, Opposite(x, bit));
    }
    return total;
  }
};

// The sums over a warp of 8 numbers. Lanes 4 k to 4 k + 3 get number k's.
template <typename T>
T SumEight(T (&x)[8]) {
#pragma unroll
  for (int half = 4; half > 0; half /= 2) {
    const bool upper = Warp::first() & 4 * half;
#pragma unroll
    for (int k = 0; k < half; ++k) {
      T kept = x[k], given = x[half + k];
      if (upper) kept = x[half + k], given = x[k];
      x[k] = kept + Opposite(given, 4 * half);
    }
  }
  return Warp::Sum<4>(x[0]);
}

// Reads what another block has written, past this multiprocessor's cache.
template <typename T>
T Fresh(const T* x) {
  return __ldcg(x);
}
inline Complex<float> Fresh(const Complex<float>* x) {
  const float2 y = __ldcg(reinterpret_cast<const float2*>(x));
  return {y.x, y.y};
}
inline Complex<double> Fresh(const Complex<double>* x) {
  const double2 y = __ldcg(reinterpret_cast<const double2*>(x));
  return {y.x, y.y};
}

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_WARP_CUH_
