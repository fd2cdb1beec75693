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

// Eigenvalues from number `first` on, as many as `values` (..., k) holds, of a x = w x, or of
// a x = w u^H u x unless u (..., 0, n) is empty. All of a is read, and must be finite. The rows of
// `vectors` (..., k or 0, n) become the x^H.
void BatchedHegvx(Backend& backend, ffi::AnyBuffer a, ffi::AnyBuffer u,
                  ffi::Result<ffi::AnyBuffer> scratch, ffi::Result<ffi::AnyBuffer> values,
                  ffi::Result<ffi::AnyBuffer> vectors, ffi::ResultBuffer<ffi::S32> info,
                  int64_t first);

// c = a b, for matrices that are not empty.
void BatchedGemm(Backend& backend, ffi::AnyBuffer a, ffi::AnyBuffer b,
                 ffi::Result<ffi::AnyBuffer> c);

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_BATCHED_H_
