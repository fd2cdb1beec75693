// The kernels that need Hopper's own instructions. Compiled by NVRTC, for that architecture alone.
#include "xla_ext/cuda/cholesky.cuh"
#include "xla_ext/cuda/cluster_lu.cuh"
#include "xla_ext/cuda/few_substitute.cuh"
#include "xla_ext/cuda/fused.cuh"
#include "xla_ext/cuda/tensor_substitute.cuh"
