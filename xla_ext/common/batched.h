// Batch-partitionable handlers: whole problems, with any leading batch dimensions.

#ifndef XLA_EXT_COMMON_BATCHED_H_
#define XLA_EXT_COMMON_BATCHED_H_

#include "xla_ext/common/backend.h"

namespace distlinalg {

// Factors a = u^H u on the upper triangle, overwrites b (..., k, n) with b a^-1, and gives
// log det(a) and LAPACK's info.
void BatchedPosv(Backend& backend, ffi::AnyBuffer a, ffi::AnyBuffer b,
                 ffi::Result<ffi::AnyBuffer> factor, ffi::Result<ffi::AnyBuffer> solution,
                 ffi::Result<ffi::AnyBuffer> logdet, ffi::ResultBuffer<ffi::S32> info);

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_BATCHED_H_
