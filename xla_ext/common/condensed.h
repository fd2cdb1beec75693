// The handlers that take a real tridiagonal or upper bidiagonal matrix, as `diagonals` (2, n).
//
// They find the values in double precision, so that ranks which each call them find the same ones.
// The values are NaN if the matrix is not finite.
#ifndef XLA_EXT_COMMON_CONDENSED_H_
#define XLA_EXT_COMMON_CONDENSED_H_

#include "xla_ext/common/backend.h"
#include "xla_ext/common/symbols.h"

namespace distlinalg {

// From SciPy's LAPACK, on either platform.
struct CondensedLapack {
  using Size = const int*;
  using Steqr = void (*)(const char*, Size, double*, double*, double*, Size, double*, int*);
  using Lasdq = void (*)(const char*, Size, Size, Size, Size, Size, double*, double*, double*, Size,
                         double*, Size, double*, Size, double*, int*);
  using Lasq1 = void (*)(Size, double*, double*, double*, int*);

  Steqr steqr = Symbol<Steqr>("lapack", "dsteqr");
  Lasdq lasdq = Symbol<Lasdq>("lapack", "dlasdq");
  Lasq1 lasq1 = Symbol<Lasq1>("lapack", "dlasq1");
};

// All the eigenvalues, ascending, or singular values, descending. The columns of `vectors` (n, k)
// are those from number `first` on, and `side` is secular.h's Vectors. `scratch` is like `vectors`.
void DivideAndConquer(Backend& backend, int64_t side, ffi::AnyBuffer diagonals,
                      ffi::BufferR0<ffi::S32> first, ffi::Result<ffi::AnyBuffer> values,
                      ffi::Result<ffi::AnyBuffer> vectors, ffi::Result<ffi::AnyBuffer> scratch);

// The singular values, descending, each to high relative accuracy.
void BidiagonalValues(Backend& backend, ffi::AnyBuffer diagonals,
                      ffi::Result<ffi::AnyBuffer> values);

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_CONDENSED_H_
