#include "xla_ext/common/eigensolver.h"

#include "xla_ext/common/condensed.h"

namespace distlinalg {
namespace {

void RequireBand(int64_t n, int64_t b) {
  Require(b >= 1 && b <= kWidestBand, "a band's width must be from 1 to ", kWidestBand);
  Require(n >= 1 && n <= INT32_MAX / 2, "a band's order must be positive, and below 2^30");
}

// Takes the band (n, b + 1), and last all of my tiles of a matrix whose upper triangle gets Q's
// reflectors, if they are to be kept. The second result (2, n) is T. For a band that is not
// Hermitian, another such matrix comes between them, gets P's, and is the third result.
template <bool kHermitian>
void TileChase(TileCall& call) {
  const Matrix band = call.Buffer(0);
  const Window a = call.InTiles(kHermitian ? 1 : 2);
  const Matrix diagonals = Single(call.Result(1));
  const int64_t n = band.cols;
  RequireBand(n, band.rows - 1);
  Require(diagonals.type == RealOf(band.type) && diagonals.rows == n && diagonals.cols == 2,
          "the diagonals do not fit the band");
  const bool keep = call.Get<bool>("keep") && !a.matrix.empty();
  for (const Extent& x : {a.rows, a.cols}) {
    Require(!keep || (x.first < x.stride && x.first * x.block + x.size * x.stride >= n),
            "the tiles have no room for the reflectors");
  }
  const Matrix other = kHermitian ? a.matrix : Single(call.Result(2));
  if (!kHermitian && keep) {
    const Matrix given = call.Buffer(1);
    for (const Matrix& x : {given, other}) {
      Require(x.type == band.type && x.rows == a.matrix.ld && x.cols >= a.matrix.cols &&
                  x.cols == other.cols,
              "the two sets of reflectors differ in shape");
    }
    if (given.data != other.data) call.backend.Copy(other.data, given.data, other.bytes());
  }
  call.Begin();
  auto narrow = [](int64_t x) { return static_cast<int>(x); };
  ChaseBulges(call.backend, band.type,
              {.n = narrow(n),
               .b = narrow(band.rows - 1),
               .band = band.data,
               .diagonals = diagonals.data,
               .tiles = {keep ? a.matrix.data : nullptr, other.data},
               .ld = a.matrix.ld,
               .hermitian = kHermitian,
               .block = narrow(a.rows.block),
               .grid_rows = narrow(a.rows.stride),
               .grid_cols = narrow(a.cols.stride),
               .my_row = narrow(a.rows.first),
               .my_col = narrow(a.cols.first)});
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
  AddKernel<failures, TileChase<true>, 2>(targets, "chase");
  AddKernel<failures, TileChase<false>, 3>(targets, "chase_general");
  AddKernel<failures, TileSweeps, 2>(targets, "sweeps");
  XLA_FFI_DEFINE_HANDLER(divide, OnBackend<failures>(DivideAndConquer),
                         BindPeers()
                             .Attr<int64_t>("side")
                             .Arg<Any>()
                             .Arg<ffi::BufferR0<ffi::S32>>()
                             .Ret<Any>()
                             .Ret<Any>()
                             .Ret<Any>());
  XLA_FFI_DEFINE_HANDLER(values, OnBackend<failures>(BidiagonalValues),
                         BindPeers().Arg<Any>().Ret<Any>());
  targets[Name<failures>("divide_and_conquer_v1")] = Stages(divide);
  targets[Name<failures>("bidiagonal_values_v1")] = Stages(values);
}

}  // namespace

nb::dict EigensolverTargets() {
  nb::dict targets;
  AddTargets<Failures::kRaised>(targets);
  AddTargets<Failures::kDeferred>(targets);
  return targets;
}

}  // namespace distlinalg
