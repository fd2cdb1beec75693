#include "xla_ext/common/eigensolver.h"

#include "xla_ext/common/divide_and_conquer.h"

namespace distlinalg {
namespace {

void RequireBand(int64_t n, int64_t b) {
  Require(b >= 1 && b <= kWidestBand, "a band's width must be from 1 to ", kWidestBand);
  Require(n >= 1 && n <= INT32_MAX / 2, "a band's order must be positive, and below 2^30");
}

// Takes the band (n, b + 1), and all of my tiles of a matrix whose upper triangle gets the
// reflectors, if they are to be kept. The second result (2, n) is T.
void TileChase(TileCall& call) {
  const Matrix band = call.Buffer(0);
  const Window a = call.InTiles(1);
  const Matrix diagonals = Single(call.SecondResult());
  const int64_t n = band.cols;
  RequireBand(n, band.rows - 1);
  Require(diagonals.type == RealOf(band.type) && diagonals.rows == n && diagonals.cols == 2,
          "the diagonals do not fit the band");
  const bool keep = call.Get<bool>("keep") && !a.matrix.empty();
  for (const Extent& x : {a.rows, a.cols}) {
    Require(!keep || (x.first < x.stride && x.first * x.block + x.size * x.stride >= n),
            "the tiles have no room for the reflectors");
  }
  call.Begin();
  auto narrow = [](int64_t x) { return static_cast<int>(x); };
  ChaseBulges(
      call.backend, band.type,
      {narrow(n), narrow(band.rows - 1), band.data, diagonals.data, keep ? a.matrix.data : nullptr,
       a.matrix.ld, narrow(a.rows.block), narrow(a.rows.stride), narrow(a.cols.stride),
       narrow(a.rows.first), narrow(a.cols.first)});
}

// Takes tile row number `panel` of the reflectors of a band of this `width`, and X with all n rows.
void TileSweeps(TileCall& call) {
  const Matrix rows = call[0].matrix, x = call[1].matrix;
  const int64_t b = call.Get<int64_t>("width"), n = x.cols;
  const int64_t first = call.Scalar("panel") * rows.cols;
  RequireBand(n, b);
  Require(rows.rows >= n && rows.cols % b == 0 && rows.cols <= n && first >= 0 && first < n,
          "the reflectors do not fit the vectors");
  call.Begin();
  if (x.empty() || rows.empty()) return;
  ApplySweeps(call.backend,
              {static_cast<int>(n), static_cast<int>(b), static_cast<int>(first),
               static_cast<int>(rows.cols), rows.data, rows.ld},
              x);
}

template <Failures failures>
void AddTargets(nb::dict& targets) {
  AddKernel<failures, TileChase, 2>(targets, "chase");
  AddKernel<failures, TileSweeps, 2>(targets, "sweeps");
  XLA_FFI_DEFINE_HANDLER(
      stedc, OnBackend<failures>(Stedc),
      BindPeers().Arg<Any>().Arg<ffi::BufferR0<ffi::S32>>().Ret<Any>().Ret<Any>().Ret<Any>());
  targets[Name<failures>("stedc_v1")] = Stages(stedc);
}

}  // namespace

nb::dict EigensolverTargets() {
  nb::dict targets;
  AddTargets<Failures::kRaised>(targets);
  AddTargets<Failures::kDeferred>(targets);
  return targets;
}

}  // namespace distlinalg
