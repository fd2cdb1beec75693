#include "xla_ext/cuda/own_targets.h"

#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/stream.h"

namespace distlinalg {
namespace {

void HalfProduct(Backend& backend, Any block, ffi::BufferR1<ffi::S32> corner, Any vectors,
                 ffi::Result<Any> across, ffi::Result<Any> down) {
  const Matrix a = Single(block), x = Single(vectors);
  Require(!a.empty() && x.type == a.type && x.rows == Hemv::kVectors &&
              x.cols >= std::max(a.rows, a.cols) && x.cols <= INT32_MAX / 4 &&
              corner.element_count() == 2,
          "the vectors of a Hermitian product do not fit its block");
  const int rows = a.cols, cols = a.rows;
  auto holds = [&](const Any& terms, int64_t tiles, int64_t length) {
    return TypeOf(terms) == a.type &&
           std::cmp_equal(terms.element_count(), tiles * length * x.rows);
  };
  Require(holds(*across, Hemv::Tiles(cols), rows) && holds(*down, Hemv::Tiles(rows), cols),
          "the terms of a Hermitian product do not fit its block");
  const int64_t threads = kWarpSize * Hemv::Tiles(rows) * Hemv::Tiles(cols);
  backend.Launch(Typed("MultiplyHermitian", a.type), (threads - 1) / Hemv::kThreads + 1,
                 Hemv::kThreads,
                 Hemv{a.data, rows, cols, corner.typed_data(), x.data, across->untyped_data(),
                      down->untyped_data()});
}

void ScatterRows(Backend& backend, Any matrix, Any rows, ffi::BufferR1<ffi::S32> places,
                 ffi::Result<Any> result) {
  constexpr int kThreads = 512;
  const Matrix a = Single(matrix), x = Single(rows);
  Require(a.type == Type::kZ && x.type == a.type && x.rows == a.rows && !x.empty() &&
              std::cmp_equal(places.element_count(), x.cols),
          "a scatter takes complex128 rows of its matrix's width, and a place for each");
  backend.Launch("ScatterRows", x.cols, kThreads, x.data, places.typed_data(),
                 Overwrite(backend, matrix, result).data, a.cols, a.rows);
}

void SmallInverses(Backend& backend, Any matrices, ffi::Result<Any> inverses) {
  const Matrix a = Overwrite(backend, matrices, inverses);
  Require(IsDouble(a.type) && a.rows == a.cols && a.rows <= kLargestInverse,
          "small inverses are of square double-precision matrices, up to order ", kLargestInverse);
  if (matrices.element_count() == 0) return;
  backend.Launch(Typed("InvertPositive", a.type), BatchSize(matrices), kInverseThreads, a.data,
                 static_cast<int>(a.rows));
}

template <Failures failures>
void AddTargets(nb::dict& targets) {
  XLA_FFI_DEFINE_HANDLER(
      handler, OnBackend<failures>(HalfProduct),
      BindPeers().Arg<Any>().Arg<ffi::BufferR1<ffi::S32>>().Arg<Any>().Ret<Any>().Ret<Any>());
  XLA_FFI_DEFINE_HANDLER(
      scatter, OnBackend<failures>(ScatterRows),
      BindPeers().Arg<Any>().Arg<Any>().Arg<ffi::BufferR1<ffi::S32>>().Ret<Any>());
  targets[Name<failures>("half_product_v1")] = Stages(handler);
  targets[Name<failures>("scatter_rows_v1")] = Stages(scatter);
}

}  // namespace

nb::dict OwnBatchedTargets() {
  XLA_FFI_DEFINE_HANDLER(handler, OnBackend(SmallInverses), BindPeers().Arg<Any>().Ret<Any>());
  nb::dict targets;
  targets["distlinalg_batched_small_inverse_v1"] = Stages(handler);
  return targets;
}

nb::dict OwnTargets() {
  nb::dict targets;
  AddTargets<Failures::kRaised>(targets);
  AddTargets<Failures::kDeferred>(targets);
  return targets;
}

}  // namespace distlinalg
