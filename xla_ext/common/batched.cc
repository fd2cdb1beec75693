#include "xla_ext/common/batched.h"

namespace distlinalg {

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
