#include "xla_ext/common/tiles.h"

#include <bit>
#include <numeric>
#include <utility>

namespace distlinalg {
namespace {

// The transposed equation: c^T += right^T left^T, with the views being the transposes.
struct Factors {
  explicit Factors(const TileCall& call)
      : right{call[0].matrix, call.Get<bool>("adjoint_a")},
        left{call[1].matrix, call.Get<bool>("adjoint_b")},
        c(call[2].matrix) {
    Require(
        empty() || (left.rows() == c.rows && right.cols() == c.cols && left.cols() == right.rows()),
        "the windows of a product do not conform");
  }

  bool empty() const { return c.empty() || left.stored.empty() || right.stored.empty(); }

  // Three terms are no faster than a fused product, whose factors must not overlap its result.
  bool Fuse(TileCall& call, int terms, double alpha, double beta, Trapezoid part = {}) const {
    return terms != 1 && !call.Overlaps() &&
           call.backend.FusedGemm(alpha, left, right, beta, c, part, /*strict=*/terms == 0);
  }

  Operand right, left;
  Matrix c;
};

// The columns at which the global diagonal enters and leaves one tile row of a window, which are
// rows of the transposed view. They are equal if it passes between two tiles.
std::pair<int64_t, int64_t> Crossing(const Window& window, int64_t tile) {
  const Extent& cols = window.cols;
  const int64_t gap = window.rows.first + tile * window.rows.stride - cols.first;
  const int64_t top =
      std::clamp<int64_t>((gap + cols.stride - 1) / cols.stride * cols.block, 0, cols.size);
  return {top, top + (top < cols.size && gap >= 0 && gap % cols.stride == 0) * cols.block};
}

// What two extents share: `count` runs of `length` entries, with each side's offset and step.
struct Runs {
  Runs(const Extent& a, const Extent& b) : length(a.size) {
    if (a.block == 0 || b.block == 0) {
      Require(a.size == b.size, "the windows of a copy differ in shape");
      return;
    }
    Require(a.block == b.block, "the windows of a copy differ in their tiles");
    auto end = [](const Extent& x) { return x.first + x.size / x.block * x.stride; };
    const int64_t period = std::lcm(a.stride, b.stride), stop = std::min(end(a), end(b));
    int64_t tile = a.first;
    while (tile < stop && (tile < b.first || (tile - b.first) % b.stride != 0)) tile += a.stride;
    count = std::max<int64_t>(0, (stop - tile + period - 1) / period), length = a.block;
    from = (tile - a.first) / a.stride * length, from_step = period / a.stride * length;
    to = (tile - b.first) / b.stride * length, to_step = period / b.stride * length;
    if (count > 0 && a.stride == b.stride) length *= std::exchange(count, 1);
  }

  int64_t count = 1, length, from = 0, from_step = 0, to = 0, to_step = 0;
};

// The panel of a factorization, whose scalars are cleared in case it is empty.
Matrix Panel(TileCall& call, size_t scalar_bytes) {
  const Matrix panel = call[0].matrix;
  const ffi::AnyBuffer scalars = call.Result(1);
  call.Begin();
  Require(panel.empty() || panel.rows >= panel.cols, "a panel is wider than it is long");
  Require(panel.empty() || scalars.size_bytes() >= panel.cols * scalar_bytes,
          "no room for a panel's scalars");
  call.backend.Zero(scalars.untyped_data(), scalars.size_bytes());
  return panel;
}

// The first versions of the targets lack this attribute.
bool Lower(const TileCall& call) { return call.Has("lower") && call.Get<bool>("lower"); }

}  // namespace

void TileGemm(TileCall& call) {
  const Factors p(call);
  const double alpha = call.Get<double>("alpha");
  const double beta = call.Has("beta_bits")
                          ? std::bit_cast<float, int32_t>(call.Scalar("beta_bits"))
                          : call.Get<double>("beta");
  const int terms = call.Terms();
  call.Begin(/*fills=*/beta == 0 && !p.empty());
  if (p.empty() || p.Fuse(call, terms, alpha, beta)) return;
  call.backend.Multiplier(terms, alpha, p.left, p.right, beta)(0, 0, p.c);
}

void TileHerk(TileCall& call) {
  const Factors p(call);
  const Window c = call.InTiles(2);
  const double alpha = call.Get<double>("alpha");
  const int64_t terms = call.Terms(), block = c.rows.block;
  const bool lower = Lower(call);
  call.Begin();
  if (p.empty()) return;
  auto line = [](const Extent& x) {
    return Trapezoid::Line{static_cast<int>(x.block), static_cast<int>(x.first),
                           static_cast<int>(x.stride)};
  };
  const Trapezoid part{lower ? -1 : 1, line(c.cols), line(c.rows)};
  if (p.Fuse(call, terms, alpha, 1, part)) return;
  const auto multiply = call.backend.Multiplier(terms, alpha, p.left, p.right, 1);
  // Tile by tile even where one Herk could do it all: cuBLAS's is a quarter slower than its Gemm.
  call.backend.ForEach(p.c.cols / block, [&](int64_t tile) {
    const int64_t col = tile * block;
    const auto [top, bottom] = Crossing(c, tile);
    const bool by_herk = terms == 0 && bottom > top;
    if (by_herk) {
      call.backend.Herk(alpha, p.left.Block(top, block, 0, p.left.cols()), !lower,
                        p.c.Block(top, block, col, block));
    }
    const int64_t start = lower ? 0 : by_herk ? bottom : top;
    const int64_t stop = !lower ? p.c.rows : by_herk ? top : bottom;
    if (stop > start) multiply(start, col, p.c.Block(start, stop - start, col, block));
  });
}

void TileTrsm(TileCall& call) {
  const Matrix triangle = call[0].matrix, x = call[1].matrix;
  const bool left = call.Get<bool>("left");
  call.Begin();
  if (triangle.empty() || x.empty()) return;
  Require(triangle.rows == triangle.cols && triangle.rows == (left ? x.cols : x.rows),
          "the windows of a triangular solve do not conform");
  const Triangle t{{triangle, call.Get<bool>("adjoint")}, !Lower(call), call.Get<bool>("unit")};
  call.backend.Trsm(left ? Side::kRight : Side::kLeft, call.Get<double>("alpha"), t, x);
}

void TilePotrf(TileCall& call) {
  const Matrix tile = call[0].matrix;
  const ffi::AnyBuffer info = call.Result(1);
  Require(info.element_type() == ffi::S32 && info.element_count() == 1,
          "info is one 32-bit number");
  call.Begin();
  if (tile.empty()) return call.backend.Zero(info.untyped_data(), sizeof(int32_t));
  Require(tile.rows == tile.cols, "the window of a Cholesky factorization is not square");
  call.backend.Potrf(tile, !Lower(call), info.typed_data<int32_t>());
}

void TileCopy(TileCall& call) {
  const Window &a = call[0], &b = call[1];
  const Operand source{a.matrix, call.Get<bool>("adjoint")};
  if (a.matrix.empty() || b.matrix.empty()) return call.Begin();
  const Runs down(source.adjoint ? a.rows : a.cols, b.cols);
  const Runs across(source.adjoint ? a.cols : a.rows, b.rows);
  Require(down.count <= 1 || across.count <= 1, "a copy matches tiles along one side only");
  const int64_t count = down.count * across.count;
  call.Begin(/*fills=*/count == 1 && down.length == b.cols.size && across.length == b.rows.size);
  auto from = [&](int64_t i) {
    return source.Block(down.from + i % down.count * down.from_step, down.length,
                        across.from + i / down.count * across.from_step, across.length);
  };
  auto to = [&](int64_t i) {
    return b.matrix.Block(down.to + i % down.count * down.to_step, down.length,
                          across.to + i / down.count * across.to_step, across.length);
  };
  if (count > 1 && !source.adjoint) {
    return call.backend.AssignEach(count, from(0).stored, from(1).stored.data - from(0).stored.data,
                                   to(0), to(1).data - to(0).data);
  }
  for (int64_t i = 0; i < count; ++i) call.backend.Assign(from(i), to(i));
}

void TileHemv(TileCall& call) {
  const Window a = call.InTiles(0);
  call.Begin();
  Backend& backend = call.backend;
  const Matrix part = a.matrix, whole = call.Buffer(0), in = call[1].matrix, out = call[2].matrix;
  const int64_t block = a.rows.block;
  if (part.empty()) return;
  auto vector = [](const Matrix& m, int64_t start, int64_t size) {
    return Matrix{m.type, m.Block(start, size, 0, 1).data, 1, size, 1};
  };
  // Multiplies by these rows and columns of the transposed view, or by their mirror image.
  auto multiply = [&](int64_t row, int64_t col, int64_t cols, bool mirror) {
    const int64_t rows = part.rows - row, i = a.cols.start + row, j = a.rows.start + col;
    if (rows == 0) return;
    const Matrix from = mirror ? vector(in, whole.rows + j, cols) : vector(in, i, rows);
    const Matrix to = mirror ? vector(out, whole.cols + i, rows) : vector(out, j, cols);
    backend.Gemm(1, {from, false}, {part.Block(row, rows, col, cols), mirror}, 1, to);
  };
  // On a CPU a short strip, once read, is in cache for its mirror image.
  if (!backend.OnHost()) return multiply(0, 0, part.cols, false);
  for (int64_t tile = 0; tile < part.cols / block; ++tile) {
    const auto [top, bottom] = Crossing(a, tile);
    multiply(top, tile * block, block, false);
    multiply(bottom, tile * block, block, true);
  }
}

void TileGetrf(TileCall& call) {
  const Matrix panel = Panel(call, sizeof(int64_t));
  if (panel.empty()) return;
  call.backend.Getrf(panel, static_cast<int64_t*>(call.Result(1).untyped_data()));
}

void TileGeqrf(TileCall& call) {
  const ffi::AnyBuffer tau = call.Result(1);
  Require(TypeOf(tau) == call[0].matrix.type,
          "the scalars of geqrf differ in type from its matrix");
  const Matrix panel = Panel(call, SizeOf(TypeOf(tau)));
  if (!panel.empty()) call.backend.Geqrf(panel, tau.untyped_data());
}

}  // namespace distlinalg
