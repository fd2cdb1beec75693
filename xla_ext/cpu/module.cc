#include "xla_ext/common/condensed.h"
#include "xla_ext/common/deferred.h"
#include "xla_ext/common/eigensolver.h"
#include "xla_ext/common/schur.h"
#include "xla_ext/common/targets.h"
#include "xla_ext/cpu/lapack.h"
#include "xla_ext/cpu/memory.h"

NB_MODULE(_cpu, m) {
  using namespace distlinalg;
  m.def("targets", [] {
    nb::dict targets = TileTargets();
    targets.update(EigensolverTargets());
    targets.update(SchurTargets());
    targets.update(VoteTargets<HostMemory>());
    return targets;
  });
  m.def("batch_partitionable_targets", [] {
    nb::dict targets = BatchedTargets();
    targets.update(BatchedSchurTargets());
    return targets;
  });
  m.def("load_kernels", [] {
    Loaded<Lapack>();
    Loaded<CondensedLapack>();
    Loaded<SchurLapack>();
  });
}
