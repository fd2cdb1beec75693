#ifndef XLA_EXT_CUDA_MP_HANDLERS_H_
#define XLA_EXT_CUDA_MP_HANDLERS_H_

#include "xla_ext/common/targets.h"

namespace distlinalg {

// Maps each cuSOLVERMp target's name to its prepare and execute handlers.
nb::dict MpTargets();

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_MP_HANDLERS_H_
