#include "xla_ext/common/targets.h"

#include <utility>

#include "xla_ext/common/batched.h"
#include "xla_ext/common/tiles.h"

namespace distlinalg {
namespace {

using Any = ffi::AnyBuffer;

auto Bind() { return ffi::Ffi::Bind().Ctx<ffi::Context>().Attr<int64_t>("peers"); }

template <typename... Args>
auto OnBackend(void (*body)(Backend&, Args...)) {
  return [body](ffi::Context context, int64_t peers, Args... args) {
    return Guard([&] { body(*OpenBackend(context, peers), std::move(args)...); });
  };
}

// For the first version of a target, which lacks the last attribute, `lower`.
template <typename Handler>
auto OnUpperTriangle(Handler handler) {
  return [handler](auto... args) { return handler(std::move(args)..., false); };
}

auto BindProduct() {
  return Bind().Arg<Indices>().Arg<Any>().Arg<Any>().Arg<Any>().Ret<Any>().Attr<double>("alpha");
}

auto BindHerk() {
  return BindProduct()
      .Attr<bool>("adjoint_a")
      .Attr<bool>("adjoint_b")
      .Attr<int64_t>("block")
      .Attr<int64_t>("row_stride")
      .Attr<int64_t>("col_stride");
}

template <typename Further>
auto BindFactor() {
  return Bind().Arg<Indices>().Arg<Any>().Ret<Any>().Ret<Further>();
}

}  // namespace

nb::dict TileTargets() {
  using Info = ffi::BufferR0<ffi::S32>;
  XLA_FFI_DEFINE_HANDLER(
      gemm, OnBackend(TileGemm),
      BindProduct().Attr<double>("beta").Attr<bool>("adjoint_a").Attr<bool>("adjoint_b"));
  XLA_FFI_DEFINE_HANDLER(herk_upper, OnUpperTriangle(OnBackend(TileHerk)), BindHerk());
  XLA_FFI_DEFINE_HANDLER(herk, OnBackend(TileHerk), BindHerk().Attr<bool>("lower"));
  XLA_FFI_DEFINE_HANDLER(trsm, OnBackend(TileTrsm),
                         Bind()
                             .Arg<Indices>()
                             .Arg<Any>()
                             .Arg<Any>()
                             .Ret<Any>()
                             .Attr<double>("alpha")
                             .Attr<bool>("left")
                             .Attr<bool>("lower")
                             .Attr<bool>("adjoint")
                             .Attr<bool>("unit"));
  XLA_FFI_DEFINE_HANDLER(potrf_upper, OnUpperTriangle(OnBackend(TilePotrf)), BindFactor<Info>());
  XLA_FFI_DEFINE_HANDLER(potrf, OnBackend(TilePotrf), BindFactor<Info>().Attr<bool>("lower"));
  XLA_FFI_DEFINE_HANDLER(getrf, OnBackend(TileGetrf), BindFactor<Any>());
  XLA_FFI_DEFINE_HANDLER(geqrf, OnBackend(TileGeqrf), BindFactor<Any>());
  XLA_FFI_DEFINE_HANDLER(
      copy, OnBackend(TileCopy),
      Bind().Arg<Indices>().Arg<Any>().Arg<Any>().Ret<Any>().Attr<bool>("adjoint"));
  XLA_FFI_DEFINE_HANDLER(hemv, OnBackend(TileHemv),
                         Bind()
                             .Arg<Indices>()
                             .Arg<Any>()
                             .Arg<Any>()
                             .Arg<Any>()
                             .Ret<Any>()
                             .Attr<int64_t>("block")
                             .Attr<int64_t>("row_stride")
                             .Attr<int64_t>("col_stride"));
  nb::dict targets;
  // Where there are two versions, the first is for programs that were exported with it.
  targets["distlinalg_tile_gemm_v1"] = Capsule(gemm);
  targets["distlinalg_tile_gemm_v2"] = Capsule(gemm);
  targets["distlinalg_tile_trsm_v1"] = Capsule(trsm);
  targets["distlinalg_tile_trsm_v2"] = Capsule(trsm);
  targets["distlinalg_tile_herk_v1"] = Capsule(herk_upper);
  targets["distlinalg_tile_herk_v2"] = Capsule(herk);
  targets["distlinalg_tile_potrf_v1"] = Capsule(potrf_upper);
  targets["distlinalg_tile_potrf_v2"] = Capsule(potrf);
  targets["distlinalg_tile_copy_v1"] = Capsule(copy);
  targets["distlinalg_tile_hemv_v1"] = Capsule(hemv);
  targets["distlinalg_tile_getrf_v1"] = Capsule(getrf);
  targets["distlinalg_tile_geqrf_v1"] = Capsule(geqrf);
  return targets;
}

nb::dict BatchedTargets() {
  XLA_FFI_DEFINE_HANDLER(
      posv, OnBackend(BatchedPosv),
      Bind().Arg<Any>().Arg<Any>().Ret<Any>().Ret<Any>().Ret<Any>().Ret<ffi::Buffer<ffi::S32>>());
  XLA_FFI_DEFINE_HANDLER(hegvx, OnBackend(BatchedHegvx),
                         Bind()
                             .Arg<Any>()
                             .Arg<Any>()
                             .Ret<Any>()
                             .Ret<Any>()
                             .Ret<Any>()
                             .Ret<ffi::Buffer<ffi::S32>>()
                             .Attr<int64_t>("first"));
  XLA_FFI_DEFINE_HANDLER(gemm, OnBackend(BatchedGemm), Bind().Arg<Any>().Arg<Any>().Ret<Any>());
  nb::dict targets;
  targets["distlinalg_batched_gemm_v1"] = Capsule(gemm);
  targets["distlinalg_batched_posv_v1"] = Capsule(posv);
  targets["distlinalg_batched_hegvx_v1"] = Capsule(hegvx);
  return targets;
}

}  // namespace distlinalg
