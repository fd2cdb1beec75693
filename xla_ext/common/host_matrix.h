// A small matrix that a handler works on in the host's memory, wherever its buffer lies.
#ifndef XLA_EXT_COMMON_HOST_MATRIX_H_
#define XLA_EXT_COMMON_HOST_MATRIX_H_

#include <cmath>
#include <type_traits>
#include <vector>

#include "xla_ext/common/backend.h"

namespace distlinalg {

template <typename T>
constexpr bool kIsComplex = !std::is_floating_point_v<T>;

// As WithType, in double precision.
template <typename Body>
void WithWideType(Type type, Body body) {
  IsComplex(type) ? body(Complex<double>{}) : body(double{});
}

// y += alpha x. A zero alpha passes nothing on, not even a NaN.
template <typename W>
void Axpy(int count, W alpha, const W* __restrict x, W* __restrict y) {
  if (IsZero(alpha)) return;
  for (int i = 0; i < count; ++i) y[i] = y[i] + x[i] * alpha;
}

// It is column-major, and is the matrix that JAX sees: not the transpose, as a Matrix is.
template <typename T>
class HostMatrix {
 public:
  // Columns that are a power of 2 apart would share a few cache sets.
  HostMatrix(int rows, int cols)
      : rows(rows), cols(cols), ld(rows + 8 * (rows % 32 == 0)), data_(int64_t{ld} * cols) {}

  HostMatrix(Backend& backend, const Matrix& source)
      : HostMatrix(Side(source.cols), Side(source.rows)) {
    WithType(source.type, [&]<typename S>(S) {
      std::vector<S> stored(int64_t{rows} * cols);
      if (!stored.empty()) backend.CopyToHost(stored.data(), source.data, source.bytes());
      EachEntry([&](T& entry, int64_t place) { entry = As<T>(stored[place]); });
    });
  }

  static HostMatrix Identity(int n) {
    HostMatrix x(n, n);
    for (int i = 0; i < n; ++i) x(i, i) = As<T>(1.0);
    return x;
  }

  void Write(Backend& backend, const Matrix& target) {
    Require(target.cols == rows && target.rows == cols && IsComplex(target.type) == kIsComplex<T>,
            "a result does not fit its operands");
    WithType(target.type, [&]<typename S>(S) {
      std::vector<S> stored(int64_t{rows} * cols);
      EachEntry([&](T& entry, int64_t place) { stored[place] = As<S>(entry); });
      if (!stored.empty()) backend.CopyFromHost(target.data, stored.data(), target.bytes());
    });
  }

  T& operator()(int64_t i, int64_t j) { return data_[i + j * ld]; }
  const T& operator()(int64_t i, int64_t j) const { return data_[i + j * ld]; }
  T* data() { return data_.data(); }

  bool Finite() const {
    return std::ranges::all_of(data_,
                               [](T x) { return std::isfinite(Re(x)) && std::isfinite(Im(x)); });
  }
  void Spoil() { std::ranges::fill(data_, Parts<T>::Of(NAN, NAN)); }

  const int rows, cols, ld;

 private:
  static int Side(int64_t size) {
    Require(size <= INT32_MAX / 2, "a matrix is too large for the host's LAPACK");
    return size;
  }

  // With its place in row-major order. In strips, whose cache lines are used up.
  template <typename Visit>
  void EachEntry(Visit visit) {
    constexpr int kStrip = 8;
    for (int first = 0; first < rows; first += kStrip) {
      for (int j = 0; j < cols; ++j) {
        for (int i = first; i < std::min(first + kStrip, rows); ++i) {
          visit((*this)(i, j), int64_t{i} * cols + j);
        }
      }
    }
  }

  std::vector<T> data_;
};

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_HOST_MATRIX_H_
