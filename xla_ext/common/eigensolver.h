// The targets of the two-stage eigensolver and SVD, from the band on.
#ifndef XLA_EXT_COMMON_EIGENSOLVER_H_
#define XLA_EXT_COMMON_EIGENSOLVER_H_

#include "xla_ext/common/chase.h"
#include "xla_ext/common/targets.h"

namespace distlinalg {

// Each extension defines these two for its platform. The first rounds alike on every rank.
void ChaseBulges(Backend& backend, Type type, const Chase& chase);
// X = (the product of these sweeps' reflectors) X. `x` is the view of X's buffer, its transpose.
void ApplySweeps(Backend& backend, const Sweeps& sweeps, Matrix x);

nb::dict EigensolverTargets();

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_EIGENSOLVER_H_
