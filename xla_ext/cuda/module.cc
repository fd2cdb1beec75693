#include "xla_ext/common/condensed.h"
#include "xla_ext/common/deferred.h"
#include "xla_ext/common/eigensolver.h"
#include "xla_ext/common/schur.h"
#include "xla_ext/common/targets.h"
#include "xla_ext/cuda/handles.h"
#include "xla_ext/cuda/mp_handlers.h"
#include "xla_ext/cuda/own_targets.h"
#include "xla_ext/cuda/stream.h"
#include "xla_ext/cuda/vendor.h"

namespace distlinalg {
namespace {

// Gives each target the initialize stage that its backend needs.
nb::dict WithHandles(const nb::dict& targets) {
  XLA_FFI_DEFINE_HANDLER(
      initialize, InitializeHandles,
      ffi::Ffi::BindInitialize().Ctx<ffi::Context>().Ctx<ffi::PlatformStream<CUstream>>());
  for (const nb::handle stages : targets.values()) stages["initialize"] = Capsule(initialize);
  return targets;
}

}  // namespace
}  // namespace distlinalg

NB_MODULE(_cuda, m) {
  using namespace distlinalg;
  m.def("targets", [] {
    nb::dict targets = WithHandles(TileTargets());
    targets.update(WithHandles(EigensolverTargets()));
    targets.update(WithHandles(SchurTargets()));
    targets.update(WithHandles(OwnTargets()));
    targets.update(VoteTargets<Stream>());
    targets.update(MpTargets());
    return targets;
  });
  m.def("batch_partitionable_targets", [] {
    nb::dict targets = WithHandles(BatchedTargets());
    targets.update(WithHandles(BatchedSchurTargets()));
    targets.update(WithHandles(OwnBatchedTargets()));
    return targets;
  });
  m.def("load_kernels", [] {
    Loaded<Driver>();
    Loaded<Cublas>();
    Loaded<Cusolver>();
    Loaded<CondensedLapack>();
    Loaded<SchurLapack>();
  });
  m.def("load_cusolvermp", [] { Loaded<CusolverMp>(); });
}
