// Launches the kernel of sylvester.cuh.
#include "xla_ext/common/schur.h"
#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/stream.h"

namespace distlinalg {

void SolveSylvester(Backend& backend, Type type, const Equations& e) {
  const size_t bytes = e.count * e.m * e.n * SizeOf(WideOf(type));
  void *x = IsDouble(type) ? e.x : backend.Allocate(bytes),
       *y = e.discrete ? backend.Allocate(bytes) : x;
  const int down = (e.m - 1) / SylvesterWave::kStride + 1;
  const int across = (e.n - 1) / SylvesterWave::kStride + 1;
  for (int k = 1 - down; k < across; ++k) {
    const int row = std::max(-k, 0), col = std::max(k, 0);
    const int length = std::min(down - row, across - col);
    backend.Launch(Typed("SolveSylvesterWave", type), e.count * length,
                   SylvesterWave::kSide * SylvesterWave::kSide,
                   SylvesterWave{e, x, y, row, col, length});
  }
}

}  // namespace distlinalg
