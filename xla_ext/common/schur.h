// The handlers for general matrices. They work on small ones: windows of a distributed matrix, or
// the members of a batch. A GPU does the work of BatchedSylvester, and of ChaseChain if the window
// fits its chip. The host does the rest, on either platform.
#ifndef XLA_EXT_COMMON_SCHUR_H_
#define XLA_EXT_COMMON_SCHUR_H_

#include "xla_ext/common/sylvester.h"
#include "xla_ext/common/symbols.h"
#include "xla_ext/common/targets.h"

namespace distlinalg {

// From SciPy's LAPACK. The real and the complex routines differ in their parameters.
struct SchurLapack {
  PerType<void*> gees = Symbols<void*>("lapack", "{}gees", kLowerCase);
  PerType<void*> gehrd = Symbols<void*>("lapack", "{}gehrd", kLowerCase);
  PerType<void*> orghr = Symbols<void*>("lapack", "{}ghr", {"sor", "dor", "cun", "zun"});
  PerType<void*> laqr3 = Symbols<void*>("lapack", "{}laqr3", kLowerCase);
};

using Out = ffi::Result<ffi::AnyBuffer>;
using Integers = ffi::BufferR1<ffi::S32>;

// a = q h q^H, for each matrix. Both forms are NaN if a is not finite, or the iteration fails.
void BatchedHessenberg(Backend& backend, Any a, Out h, Out q);
void BatchedSchur(Backend& backend, Any a, Out t, Out z);

// The next two take a window on the diagonal of a Hessenberg matrix. They transform its rows and
// columns lo, ..., hi - 1 by a unitary u, but only within that square and the column before it.
// `shifts` (m, 2) is complex, with a pair for each bulge.

// Aggressive early deflation, where `indices` are lo, hi, and the number of turns that have
// deflated nothing. `counts` are the eigenvalues that have converged, and the pairs of shifts.
void Deflate(Backend& backend, Any window, Integers indices, Out result, Out u, Out shifts,
             ffi::Result<Integers> counts);

// Moves a chain of bulges down. `indices` are those of Chain in bulges.h. `reflectors` (m, 3) has
// each bulge's last reflector, and passes from call to call.
void ChaseChain(Backend& backend, Any window, Any shifts, Any reflectors, Integers indices,
                Out result, Out u, Out last);

// The next two take upper triangular matrices, of which real ones may have 2x2 blocks. `rows` and
// `cols` have a label and a tolerance for each. An entry of the result is zero unless its row's
// label is the greater. It is also zero if the smaller tolerance bounds both its numerator and the
// square of its denominator.

// Solves a x + x b = c, or if `discrete`, a x b - x = c.
void BatchedSylvester(Backend& backend, Any c, Any a, Any b, Any rows, Any cols, Out x,
                      int64_t discrete);
// Each extension defines this for its platform.
void SolveSylvester(Backend& backend, Type type, const Equations& equations);
// Finds u above the diagonal from u^2 = t, for a complex t that has u's diagonal for its own.
void BatchedSquareRoot(Backend& backend, Any t, Any rows, Out u);

nb::dict SchurTargets();
nb::dict BatchedSchurTargets();

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_SCHUR_H_
