#include "xla_ext/common/schur.h"

namespace distlinalg {
namespace {

template <Failures failures>
void AddWindowTargets(nb::dict& targets) {
  XLA_FFI_DEFINE_HANDLER(
      deflate, OnBackend<failures>(Deflate),
      BindPeers().Arg<Any>().Arg<Integers>().Ret<Any>().Ret<Any>().Ret<Any>().Ret<Integers>());
  XLA_FFI_DEFINE_HANDLER(chase, OnBackend<failures>(ChaseChain),
                         BindPeers()
                             .Arg<Any>()
                             .Arg<Any>()
                             .Arg<Any>()
                             .Arg<Integers>()
                             .Ret<Any>()
                             .Ret<Any>()
                             .Ret<Any>());
  targets[Name<failures>("deflate_v1")] = Stages(deflate);
  targets[Name<failures>("chase_chain_v1")] = Stages(chase);
}

template <Failures failures>
void AddTriangularTargets(nb::dict& targets) {
  XLA_FFI_DEFINE_HANDLER(
      sylvester, OnBackend<failures>(BatchedSylvester),
      BindPeers().Arg<Any>().Arg<Any>().Arg<Any>().Arg<Any>().Arg<Any>().Ret<Any>().Attr<int64_t>(
          "discrete"));
  XLA_FFI_DEFINE_HANDLER(root, OnBackend<failures>(BatchedSquareRoot),
                         BindPeers().Arg<Any>().Arg<Any>().Ret<Any>());
  targets[Name<failures>("batched_sylvester_v1")] = Stages(sylvester);
  targets[Name<failures>("batched_square_root_v1")] = Stages(root);
}

}  // namespace

nb::dict SchurTargets() {
  nb::dict targets;
  AddWindowTargets<Failures::kRaised>(targets);
  AddWindowTargets<Failures::kDeferred>(targets);
  AddTriangularTargets<Failures::kDeferred>(targets);
  return targets;
}

nb::dict BatchedSchurTargets() {
  XLA_FFI_DEFINE_HANDLER(hessenberg, OnBackend(BatchedHessenberg),
                         BindPeers().Arg<Any>().Ret<Any>().Ret<Any>());
  XLA_FFI_DEFINE_HANDLER(schur, OnBackend(BatchedSchur),
                         BindPeers().Arg<Any>().Ret<Any>().Ret<Any>());
  nb::dict targets;
  targets["distlinalg_batched_hessenberg_v1"] = Stages(hessenberg);
  targets["distlinalg_batched_schur_v1"] = Stages(schur);
  AddTriangularTargets<Failures::kRaised>(targets);
  return targets;
}

}  // namespace distlinalg
