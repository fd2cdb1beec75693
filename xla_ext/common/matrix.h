// Column-major views of XLA's buffers.
//
// Buffers are row-major, so the view of a buffer is its transpose. Nothing is ever copied to
// change the order: handlers transpose the equation instead.

#ifndef XLA_EXT_COMMON_MATRIX_H_
#define XLA_EXT_COMMON_MATRIX_H_

#include <algorithm>
#include <array>
#include <complex>
#include <cstdint>

#include "xla_ext/common/failure.h"

namespace distlinalg {

// Named by BLAS's prefixes.
enum class Type { kS, kD, kC, kZ };

// One value for each Type.
template <typename T>
struct PerType {
  const T& operator[](Type type) const { return values[static_cast<int>(type)]; }
  std::array<T, 4> values;
};

inline int64_t SizeOf(Type type) { return PerType<int64_t>{4, 8, 8, 16}[type]; }
inline bool IsComplex(Type type) { return type == Type::kC || type == Type::kZ; }
inline bool IsDouble(Type type) { return type == Type::kD || type == Type::kZ; }
inline Type RealOf(Type type) { return IsDouble(type) ? Type::kD : Type::kS; }
inline Type ComplexOf(Type type) { return IsDouble(type) ? Type::kZ : Type::kC; }
inline Type WideOf(Type type) { return IsComplex(type) ? Type::kZ : Type::kD; }

inline Type TypeOf(const ffi::AnyBuffer& buffer) {
  switch (buffer.element_type()) {
    case ffi::F32:
      return Type::kS;
    case ffi::F64:
      return Type::kD;
    case ffi::C64:
      return Type::kC;
    case ffi::C128:
      return Type::kZ;
    default:
      throw Failure(ffi::ErrorCode::kInvalidArgument,
                    "expected float32, float64, complex64 or complex128, got ",
                    buffer.element_type());
  }
}

// A real number that can be read through a pointer as `type` or as its real type.
class Scalar {
 public:
  Scalar(Type type, double value) : type_(type), single_(value), double_(value) {}
  const void* get() const {
    return IsDouble(type_) ? static_cast<const void*>(&double_) : &single_;
  }

 private:
  Type type_;
  std::complex<float> single_;
  std::complex<double> double_;
};

struct Matrix {
  // The first matrix of a buffer of shape (..., cols, rows).
  static Matrix Of(const ffi::AnyBuffer& buffer) {
    auto dims = buffer.dimensions();
    Require(dims.size() >= 2, "expected a matrix, got ", dims.size(), " dimensions");
    int64_t rows = dims[dims.size() - 1], cols = dims[dims.size() - 2];
    return {TypeOf(buffer), static_cast<char*>(buffer.untyped_data()), rows, cols,
            std::max<int64_t>(rows, 1)};
  }

  bool operator==(const Matrix&) const = default;
  bool empty() const { return rows == 0 || cols == 0; }
  int64_t bytes() const { return rows * cols * SizeOf(type); }

  // Matrix `index` of the batch that this matrix begins.
  Matrix Member(int64_t index) const {
    return {type, data + index * ld * cols * SizeOf(type), rows, cols, ld};
  }

  Matrix Block(int64_t row, int64_t height, int64_t col, int64_t width) const {
    Require(height >= 0 && width >= 0, "a window has a negative size");
    if (height == 0 || width == 0) return {type, data, height, width, ld};
    Require(row >= 0 && row + height <= rows && col >= 0 && col + width <= cols, "the ", width, "x",
            height, " window at (", col, ", ", row, ") leaves its ", cols, "x", rows, " buffer");
    return {type, data + (row + col * ld) * SizeOf(type), height, width, ld};
  }

  Type type;
  char* data;
  int64_t rows, cols, ld;
};

// A matrix or its conjugate transpose.
struct Operand {
  int64_t rows() const { return adjoint ? stored.cols : stored.rows; }
  int64_t cols() const { return adjoint ? stored.rows : stored.cols; }
  Operand H() const { return {stored, !adjoint}; }

  Operand Block(int64_t row, int64_t height, int64_t col, int64_t width) const {
    return {adjoint ? stored.Block(col, width, row, height) : stored.Block(row, height, col, width),
            adjoint};
  }

  Matrix stored;
  bool adjoint;
};

// The number of matrices in a buffer of shape (..., cols, rows).
inline int64_t BatchSize(const ffi::AnyBuffer& buffer) {
  auto dims = buffer.dimensions();
  int64_t count = 1;
  for (size_t i = 0; i + 2 < dims.size(); ++i) count *= dims[i];
  return count;
}

// Whether the matrices of a buffer have this type, and this shape as JAX sees them.
inline bool Holds(const ffi::AnyBuffer& buffer, Type type, int64_t rows, int64_t cols) {
  const Matrix view = Matrix::Of(buffer);
  return view.type == type && view.cols == rows && view.rows == cols;
}

// The one matrix of a buffer that is not a batch.
inline Matrix Single(const ffi::AnyBuffer& buffer) {
  Require(buffer.dimensions().size() == 2, "expected one matrix, got ", buffer.dimensions().size(),
          " dimensions");
  return Matrix::Of(buffer);
}

// The result that a handler works in, holding the argument's values. Calls alias the two, but XLA
// drops the aliasing when it partitions a call or fuses a slice into it.
template <typename Device>
Matrix Overwrite(Device& device, const ffi::AnyBuffer& argument,
                 ffi::Result<ffi::AnyBuffer>& result) {
  Require(argument.element_type() == result->element_type() &&
              argument.dimensions() == result->dimensions(),
          "a result differs in type or shape from the argument that it replaces");
  if (argument.size_bytes() > 0 && argument.untyped_data() != result->untyped_data()) {
    device.Copy(result->untyped_data(), argument.untyped_data(), argument.size_bytes());
  }
  return Matrix::Of(*result);
}

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_MATRIX_H_
