// Cuppen's divide and conquer for a real tridiagonal matrix, with deflation.
//
// It is the method of _algorithms/divide_and_conquer.py, which says more. LAPACK's stedc would hold
// all n^2 entries of the eigenvectors. The host solves the leaves and deflates, so it waits for the
// device once at each level. The eigenvalues are found in double precision, and without BLAS, so
// that ranks which each call this find the same ones.
#ifndef XLA_EXT_COMMON_DIVIDE_AND_CONQUER_H_
#define XLA_EXT_COMMON_DIVIDE_AND_CONQUER_H_

#include "xla_ext/common/backend.h"
#include "xla_ext/common/symbols.h"

namespace distlinalg {

// From SciPy's LAPACK, on either platform.
struct LeafSolver {
  using Steqr = void (*)(const char*, const int*, double*, double*, double*, const int*, double*,
                         int*);
  Steqr steqr = Symbol<Steqr>("lapack", "dsteqr");
};

// All the eigenvalues, ascending, and as the columns of `vectors` (n, k) those eigenvectors that
// follow number `first`. `diagonals` (2, n) has T's diagonal and its subdiagonal. `scratch` is like
// `vectors`.
void Stedc(Backend& backend, ffi::AnyBuffer diagonals, ffi::BufferR0<ffi::S32> first,
           ffi::Result<ffi::AnyBuffer> values, ffi::Result<ffi::AnyBuffer> vectors,
           ffi::Result<ffi::AnyBuffer> scratch);

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_DIVIDE_AND_CONQUER_H_
