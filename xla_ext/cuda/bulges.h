// Launches the kernels of bulges.cuh.
#ifndef XLA_EXT_CUDA_BULGES_H_
#define XLA_EXT_CUDA_BULGES_H_

#include "xla_ext/common/bulges.h"
#include "xla_ext/cuda/stream.h"

namespace distlinalg {

// See Backend::ChaseOnChip.
bool LaunchChain(Stream& stream, Type type, const ChainWindow& window);

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_BULGES_H_
