// Launches the kernels of planes.cuh and fused.cuh.
#ifndef XLA_EXT_CUDA_FUSED_PRODUCT_H_
#define XLA_EXT_CUDA_FUSED_PRODUCT_H_

#include <functional>

#include "xla_ext/common/trapezoid.h"
#include "xla_ext/cuda/stream.h"

namespace distlinalg {

// c = alpha a b + beta c, on this part of c, with up to 800 MB from `workspace`. Returns false, and
// does nothing, where cuBLAS is faster: for a small product, in double precision, or on a GPU other
// than Hopper. For `strict`, see fused.h.
bool FusedProduct(Stream& stream, const std::function<void*(size_t)>& workspace, double alpha,
                  Operand a, Operand b, double beta, Matrix c, Trapezoid part, bool strict);

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_FUSED_PRODUCT_H_
