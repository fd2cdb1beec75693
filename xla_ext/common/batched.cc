#include "xla_ext/common/batched.h"

namespace distlinalg {
namespace {

// The result, holding the argument's values. When XLA partitions a call, it drops the aliasing.
Matrix Overwrite(Backend& backend, const ffi::AnyBuffer& argument, ffi::Result<ffi::AnyBuffer>& result) {
  Require(argument.element_type() == result->element_type() && argument.dimensions() == result->dimensions(),
          "a result differs in type or shape from the argument that it replaces");
  if (argument.size_bytes() > 0 && argument.untyped_data() != result->untyped_data()) {
    backend.Copy(result->untyped_data(), argument.untyped_data(), argument.size_bytes());
  }
  return Matrix::Of(*result);
}

}  // namespace

void BatchedPosv(Backend& backend, ffi::AnyBuffer a, ffi::AnyBuffer b,
                 ffi::Result<ffi::AnyBuffer> factor, ffi::Result<ffi::AnyBuffer> solution,
                 ffi::Result<ffi::AnyBuffer> logdet, ffi::ResultBuffer<ffi::S32> info) {
  const Matrix l = Overwrite(backend, a, factor), x = Overwrite(backend, b, solution);
  const size_t count = BatchSize(a);
  Require(l.rows == l.cols && l.rows > 0, "posv needs square matrices that are not empty");
  Require(x.type == l.type && x.rows == l.rows && BatchSize(b) == BatchSize(a),
          "the right-hand sides of posv do not fit its matrices");
  Require(TypeOf(*logdet) == RealOf(l.type) && logdet->element_count() == count &&
              info->element_count() == count,
          "posv gives one real log-determinant and one info for each matrix");
  if (count == 0) return;
  backend.Posv(count, l, x, info->typed_data());
  backend.LogDeterminant(count, l, logdet->untyped_data(), info->typed_data());
}

}  // namespace distlinalg
