// cuSOLVERMp's routines. Equations are in terms of the row-major buffers; see mp_call.h.

#include "xla_ext/cuda/mp_handlers.h"

#include "xla_ext/cuda/mp_call.h"

namespace distlinalg {
namespace {

using Any = ffi::AnyBuffer;
using Output = ffi::Result<Any>;

const CusolverMp& Mp() { return Loaded<CusolverMp>(); }

constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

// This rank's part of the matrix that a routine overwrites.
Matrix Part(MpCall& call, Any argument, Output& result) {
  Overwrite(call.stream(), argument, result);
  return Single(*result);
}

// a = u^H u, on the upper triangle of the n x n matrix a.
void Potrf(MpCall& call, const ffi::Dictionary& attributes, Any buffer, Output result) {
  const auto n = Attribute<int64_t>(attributes, "n");
  const Matrix a = Part(call, buffer, result);
  const auto desc = call.Describe(a, n, n);
  const auto type = DataType(a.type);
  call.Run(
      "cusolverMpPotrf",
      [&](Workspace& w) {
        return Mp().cusolverMpPotrf_bufferSize(call.handle(), kLower, n, a.data, 1, 1, desc, type,
                                               &w.device_bytes, &w.host_bytes);
      },
      [&](const Workspace& w) {
        return Mp().cusolverMpPotrf(call.handle(), kLower, n, a.data, 1, 1, desc, type, w.device,
                                    w.device_bytes, w.host, w.host_bytes, call.info());
      });
}

// b = b (u^H u)^-1, for the k x n matrix b.
void Potrs(MpCall& call, const ffi::Dictionary& attributes, Any factor, Any sides, Output result) {
  const auto n = Attribute<int64_t>(attributes, "n"), k = Attribute<int64_t>(attributes, "k");
  const Matrix l = Single(factor), b = Part(call, sides, result);
  Require(l.type == b.type, "the matrices of potrs differ in type");
  const auto l_desc = call.Describe(l, n, n), b_desc = call.Describe(b, n, k);
  const auto type = DataType(l.type);
  call.Run(
      "cusolverMpPotrs",
      [&](Workspace& w) {
        return Mp().cusolverMpPotrs_bufferSize(call.handle(), kLower, n, k, l.data, 1, 1, l_desc,
                                               b.data, 1, 1, b_desc, type, &w.device_bytes,
                                               &w.host_bytes);
      },
      [&](const Workspace& w) {
        return Mp().cusolverMpPotrs(call.handle(), kLower, n, k, l.data, 1, 1, l_desc, b.data, 1, 1,
                                    b_desc, type, w.device, w.device_bytes, w.host, w.host_bytes,
                                    call.info());
      });
}

// A result that the routine may fill in part only.
void* Cleared(MpCall& call, Output& result, size_t bytes) {
  Require(result->size_bytes() >= bytes, "a result holds ", result->size_bytes(), " bytes, not ",
          bytes);
  call.stream().Fill(result->untyped_data(), 0, result->size_bytes());
  return result->untyped_data();
}

// LAPACK's getrf on the m x n transpose of a. The 64-bit pivots are dealt out as its columns are.
// ScaLAPACK deals them by rows, with a tile to spare, so there must be room for that too.
void Getrf(MpCall& call, const ffi::Dictionary& attributes, Any buffer, Output result,
           Output pivots) {
  const auto m = Attribute<int64_t>(attributes, "m"), n = Attribute<int64_t>(attributes, "n");
  const Matrix a = Part(call, buffer, result);
  const auto desc = call.Describe(a, m, n);
  const auto type = DataType(a.type);
  const int64_t slots = std::max(a.rows, a.cols) + Attribute<int64_t>(attributes, "block");
  auto* ipiv = static_cast<int64_t*>(Cleared(call, pivots, slots * sizeof(int64_t)));
  call.Run(
      "cusolverMpGetrf",
      [&](Workspace& w) {
        return Mp().cusolverMpGetrf_bufferSize(call.handle(), m, n, a.data, 1, 1, desc, ipiv, type,
                                               &w.device_bytes, &w.host_bytes);
      },
      [&](const Workspace& w) {
        return Mp().cusolverMpGetrf(call.handle(), m, n, a.data, 1, 1, desc, ipiv, type, w.device,
                                    w.device_bytes, w.host, w.host_bytes, call.info());
      });
}

// LAPACK's geqrf on the m x n transpose of a. The scalars are dealt out as its columns are.
void Geqrf(MpCall& call, const ffi::Dictionary& attributes, Any buffer, Output result,
           Output scalars) {
  const auto m = Attribute<int64_t>(attributes, "m"), n = Attribute<int64_t>(attributes, "n");
  const Matrix a = Part(call, buffer, result);
  const auto desc = call.Describe(a, m, n);
  const auto type = DataType(a.type);
  void* tau = Cleared(call, scalars, a.cols * SizeOf(a.type));
  call.Run(
      "cusolverMpGeqrf",
      [&](Workspace& w) {
        return Mp().cusolverMpGeqrf_bufferSize(call.handle(), m, n, a.data, 1, 1, desc, type,
                                               &w.device_bytes, &w.host_bytes);
      },
      [&](const Workspace& w) {
        return Mp().cusolverMpGeqrf(call.handle(), m, n, a.data, 1, 1, desc, tau, type, w.device,
                                    w.device_bytes, w.host, w.host_bytes, call.info());
      });
}

// All eigenvalues of the Hermitian n x n matrix a, which is destroyed. The rows of `vectors`
// become the eigenvectors' conjugates, unless it is empty.
void Syevd(MpCall& call, const ffi::Dictionary& attributes, Any buffer, Output scratch,
           Output values, Output vectors) {
  const auto n = Attribute<int64_t>(attributes, "n");
  const Matrix a = Part(call, buffer, scratch);
  const auto desc = call.Describe(a, n, n);
  const auto type = DataType(a.type);
  const bool wanted = vectors->element_count() > 0;
  char job[] = {wanted ? 'V' : 'N', 0};
  void* d = Cleared(call, values, n * SizeOf(RealOf(a.type)));
  void* q = wanted ? Cleared(call, vectors, a.bytes()) : nullptr;
  const auto q_desc = call.Describe(a, n, n);
  call.Run(
      "cusolverMpSyevd",
      [&](Workspace& w) {
        return Mp().cusolverMpSyevd_bufferSize(call.handle(), job, kLower, n, a.data, 1, 1, desc, d,
                                               q, 1, 1, q_desc, type, &w.device_bytes,
                                               &w.host_bytes);
      },
      [&](const Workspace& w) {
        return Mp().cusolverMpSyevd(call.handle(), job, kLower, n, a.data, 1, 1, desc, d, q, 1, 1,
                                    q_desc, type, w.device, w.device_bytes, w.host, w.host_bytes,
                                    call.info());
      });
}

// Every target takes the position first, and gives the rank's info first.
auto Bind() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::Context>()
      .Attrs()
      .Arg<Position>()
      .Ret<ffi::BufferR0<ffi::S32>>();
}

template <typename... Args>
auto OnGrid(void (*body)(MpCall&, const ffi::Dictionary&, Args...)) {
  return [body](ffi::Context context, ffi::Dictionary attributes, Position position, Info info,
                Args... args) {
    return Guard([&] {
      MpCall call(context, attributes, position, info);
      call.With([&] { body(call, attributes, args...); });
    });
  };
}

}  // namespace

nb::dict MpTargets() {
  XLA_FFI_DEFINE_HANDLER(prepare, RequestCommunicator,
                         ffi::Ffi::BindPrepare().Ctx<ffi::Context>().Attrs());
  XLA_FFI_DEFINE_HANDLER(initialize, InitializeGrid,
                         ffi::Ffi::BindInitialize().Ctx<ffi::Context>().Attrs());
  XLA_FFI_DEFINE_HANDLER(potrf, OnGrid(Potrf), Bind().Arg<Any>().Ret<Any>());
  XLA_FFI_DEFINE_HANDLER(potrs, OnGrid(Potrs), Bind().Arg<Any>().Arg<Any>().Ret<Any>());
  XLA_FFI_DEFINE_HANDLER(getrf, OnGrid(Getrf), Bind().Arg<Any>().Ret<Any>().Ret<Any>());
  XLA_FFI_DEFINE_HANDLER(geqrf, OnGrid(Geqrf), Bind().Arg<Any>().Ret<Any>().Ret<Any>());
  XLA_FFI_DEFINE_HANDLER(syevd, OnGrid(Syevd), Bind().Arg<Any>().Ret<Any>().Ret<Any>().Ret<Any>());
  nb::dict targets;
  auto add = [&](const char* name, XLA_FFI_Handler* execute) {
    nb::dict stages;
    stages["prepare"] = Capsule(prepare);
    stages["initialize"] = Capsule(initialize);
    stages["execute"] = Capsule(execute);
    targets[name] = stages;
  };
  add("distlinalg_mp_potrf_v1", potrf);
  add("distlinalg_mp_potrs_v1", potrs);
  add("distlinalg_mp_getrf_v1", getrf);  // for exported programs
  add("distlinalg_mp_geqrf_v1", geqrf);
  add("distlinalg_mp_syevd_v1", syevd);
  return targets;
}

}  // namespace distlinalg
