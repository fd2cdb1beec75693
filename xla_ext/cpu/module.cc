#include "xla_ext/common/targets.h"
#include "xla_ext/cpu/lapack.h"

NB_MODULE(_cpu, m) {
  using namespace distlinalg;
  m.def("targets", &TileTargets);
  m.def("batch_partitionable_targets", &BatchedTargets);
  m.def("load_kernels", [] { Loaded<Lapack>(); });
}
