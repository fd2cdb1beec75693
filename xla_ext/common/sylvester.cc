// The handlers that substitute in small triangular matrices, in double precision.
//
// LAPACK's trsyl has no discrete form, and it enlarges denominators that are small beside the whole
// matrix, which spoils a graded one. Ranks that each solve the same equation here round alike.
#include "xla_ext/common/host_matrix.h"
#include "xla_ext/common/schur.h"

namespace distlinalg {
namespace {

int64_t CommonBatch(std::initializer_list<Any> buffers) {
  const int64_t count = BatchSize(*buffers.begin());
  for (const Any& x : buffers) Require(BatchSize(x) == count, "the batches differ");
  return count;
}

}  // namespace

void BatchedSylvester(Backend& backend, Any c, Any a, Any b, Any rows, Any cols, Out result,
                      int64_t discrete) {
  const int64_t count = CommonBatch({c, a, b, rows, cols});
  const Matrix x = Overwrite(backend, c, result);
  const int64_t m = x.cols, n = x.rows;
  Require(Holds(a, x.type, m, m) && Holds(b, x.type, n, n) && Holds(rows, RealOf(x.type), m, 2) &&
              Holds(cols, RealOf(x.type), n, 2),
          "the matrices of a Sylvester equation do not conform");
  if (c.element_count() == 0) return;
  SolveSylvester(backend, x.type,
                 {count, static_cast<int>(m), static_cast<int>(n), discrete != 0, a.untyped_data(),
                  b.untyped_data(), rows.untyped_data(), cols.untyped_data(), x.data});
}

void BatchedSquareRoot(Backend& backend, Any t, Any rows, Out result) {
  using W = Complex<double>;
  const int64_t count = CommonBatch({t, rows, *result});
  for (int64_t member = 0; member < count; ++member) {
    HostMatrix<W> u(backend, Matrix::Of(t).Member(member));
    const HostMatrix<double> tags(backend, Matrix::Of(rows).Member(member));
    Require(u.rows == u.cols && tags.rows == u.rows && tags.cols == 2,
            "a square root needs a square matrix, and a tolerance for each row");
    for (int j = 0; j < u.cols; ++j) {
      for (int i = j - 1; i >= 0; --i) {
        u(i, j) = Quotient(u(i, j), u(i, i) + u(j, j), std::min(tags(i, 1), tags(j, 1)));
        Axpy(i, W{} - u(i, j), &u(0, i), &u(0, j));
      }
    }
    u.Write(backend, Matrix::Of(*result).Member(member));
  }
}

}  // namespace distlinalg
