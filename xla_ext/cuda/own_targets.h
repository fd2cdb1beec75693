// The targets that only GPUs have.
#ifndef XLA_EXT_CUDA_OWN_TARGETS_H_
#define XLA_EXT_CUDA_OWN_TARGETS_H_

#include "xla_ext/common/targets.h"

namespace distlinalg {

nb::dict OwnTargets();
nb::dict OwnBatchedTargets();

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_OWN_TARGETS_H_
