// LAPACK's geqrf and getrf for a tall matrix, by the kernels that panel.h serves. Each
// returns false, and does nothing, if the GPU cannot hold a few of its columns on the chip.
#ifndef XLA_EXT_CUDA_FACTOR_PANEL_H_
#define XLA_EXT_CUDA_FACTOR_PANEL_H_

#include "xla_ext/common/backend.h"
#include "xla_ext/cuda/stream.h"

namespace distlinalg {

bool PanelQr(Backend& backend, Stream& stream, Matrix a, void* tau);
// Unlike cuSOLVER's, it ends on any input.
bool PanelLu(Backend& backend, Stream& stream, Matrix a, int64_t* pivots);

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_FACTOR_PANEL_H_
