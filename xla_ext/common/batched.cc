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

void BatchedHegvx(Backend& backend, ffi::AnyBuffer a, ffi::AnyBuffer u,
                  ffi::Result<ffi::AnyBuffer> scratch, ffi::Result<ffi::AnyBuffer> values,
                  ffi::Result<ffi::AnyBuffer> vectors, ffi::ResultBuffer<ffi::S32> info,
                  int64_t first) {
  const Matrix c = Overwrite(backend, a, scratch), l = Matrix::Of(u), x = Matrix::Of(*vectors);
  const int64_t batch = BatchSize(a), n = c.rows;
  if (batch == 0) return;
  const int64_t count = values->element_count() / batch;
  Require(values->element_count() % batch == 0, "the eigenvalues of hegvx do not fit its batch");
  Require(c.cols == n && first >= 0 && count > 0 && first <= n - count,
          "hegvx needs square matrices, and a range within their order");
  Require(l.type == c.type && BatchSize(u) == batch && l.rows == n && (l.empty() || l.cols == n),
          "the factors of hegvx do not fit its matrices");
  Require(x.type == c.type && BatchSize(*vectors) == batch && x.rows == n &&
              (x.empty() || x.cols == count) && TypeOf(*values) == RealOf(c.type) &&
              static_cast<int64_t>(info->element_count()) == batch,
          "the results of hegvx do not fit its matrices");
  for (int64_t i = 0; i < batch; ++i) {
    auto divide = [&](Side side, bool adjoint, const Matrix& target) {
      if (l.empty() || target.empty()) return;
      backend.Trsm(side, 1, {{l.Member(i), adjoint}, /*lower=*/true, /*unit=*/false},
                   target.Member(i));
    };
    divide(Side::kLeft, false, c);
    divide(Side::kRight, true, c);
    char* w = static_cast<char*>(values->untyped_data()) + i * count * SizeOf(RealOf(c.type));
    backend.Heevx(c.Member(i), first, count, w, x.Member(i), info->typed_data() + i);
    divide(Side::kLeft, true, x);
  }
}

void BatchedGemm(Backend& backend, ffi::AnyBuffer a, ffi::AnyBuffer b,
                 ffi::Result<ffi::AnyBuffer> c) {
  const Matrix left = Matrix::Of(b), right = Matrix::Of(a), product = Matrix::Of(*c);
  const int64_t count = BatchSize(*c);
  Require(left.type == product.type && right.type == product.type && BatchSize(a) == count &&
              BatchSize(b) == count && left.rows == product.rows && right.cols == product.cols &&
              left.cols == right.rows && !left.empty() && !right.empty(),
          "the matrices of gemm do not conform");
  if (count > 0) backend.Products(count, left, {right, false}, product);
}

}  // namespace distlinalg
