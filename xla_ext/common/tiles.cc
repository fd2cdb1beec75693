#include "xla_ext/common/tiles.h"

#include <vector>

namespace distlinalg {
namespace {

// Reads a call's windows, in the order of its arguments.
class WindowReader {
 public:
  WindowReader(Backend& backend, const Indices& windows, Matrix target)
      : values_(windows.element_count()), target_(target) {
    backend.CopyToHost(values_.data(), windows.typed_data(), windows.size_bytes());
  }

  int64_t Index() {
    Require(!done(), "too few window indices: ", values_.size());
    return values_[next_++];
  }

  bool done() const { return next_ == values_.size(); }

  Matrix Target() { return Window(target_); }

  Matrix Argument(const ffi::AnyBuffer& buffer) {
    Require(TypeOf(buffer) == target_.type, "the matrices of a call differ in type");
    return Window(buffer.element_count() == 0 ? target_ : Matrix::Of(buffer));
  }

 private:
  Matrix Window(const Matrix& whole) {
    int64_t row = Index(), rows = Index(), col = Index(), cols = Index();
    return whole.Block(col, cols, row, rows);
  }

  std::vector<int32_t> values_;
  size_t next_ = 0;
  Matrix target_;
};

// The transposed equation: c^T += right^T left^T, with the views being the transposes.
struct Factors {
  Factors(WindowReader& reader, ffi::AnyBuffer a, bool adjoint_a, ffi::AnyBuffer b, bool adjoint_b)
      : right{reader.Argument(a), adjoint_a},
        left{reader.Argument(b), adjoint_b},
        c(reader.Target()) {
    Require(
        empty() || (left.rows() == c.rows && right.cols() == c.cols && left.cols() == right.rows()),
        "the windows of a product do not conform");
  }

  bool empty() const { return c.empty() || left.stored.empty() || right.stored.empty(); }

  Operand right, left;
  Matrix c;
};

int Passes(WindowReader& reader) {
  const int64_t passes = reader.done() ? 0 : reader.Index();
  Require(passes == 0 || passes == 1 || passes == 3, "a product takes 0, 1 or 3 passes");
  return passes;
}

// The panel of a factorization, whose `scalars` are cleared in case it is empty.
Matrix Panel(Backend& backend, Indices windows, ffi::AnyBuffer a, Output result, Output scalars,
             size_t scalar_bytes) {
  const Matrix panel = WindowReader(backend, windows, Overwrite(backend, a, result)).Target();
  Require(panel.empty() || panel.rows >= panel.cols, "a panel is wider than it is long");
  Require(scalars->size_bytes() >= panel.cols * scalar_bytes, "no room for a panel's scalars");
  backend.Zero(scalars->untyped_data(), scalars->size_bytes());
  return panel;
}

}  // namespace

void TileGemm(Backend& backend, Indices windows, ffi::AnyBuffer a, ffi::AnyBuffer b,
              ffi::AnyBuffer c, Output result, double alpha, double beta, bool adjoint_a,
              bool adjoint_b) {
  WindowReader reader(backend, windows, Overwrite(backend, c, result));
  const Factors p(reader, a, adjoint_a, b, adjoint_b);
  if (!p.empty()) backend.Multiplier(Passes(reader), alpha, p.left, p.right, beta)(0, 0, p.c);
}

void TileHerk(Backend& backend, Indices windows, ffi::AnyBuffer a, ffi::AnyBuffer b,
              ffi::AnyBuffer c, Output result, double alpha, bool adjoint_a, bool adjoint_b,
              int64_t block, int64_t row_stride, int64_t col_stride, bool lower) {
  WindowReader reader(backend, windows, Overwrite(backend, c, result));
  const Factors p(reader, a, adjoint_a, b, adjoint_b);
  if (p.empty()) return;
  Require(block > 0 && row_stride > 0 && col_stride > 0, "block and strides must be positive");
  Require(p.c.rows % block == 0 && p.c.cols % block == 0, "the window is not whole tiles");

  // In the transposed view, the buffer's tile rows are tile columns and the triangles swap.
  const int64_t first_col = reader.Index(), first_row = reader.Index();
  const int64_t col_step = row_stride, row_step = col_stride;
  const int passes = Passes(reader);
  const auto multiply = backend.Multiplier(passes, alpha, p.left, p.right, 1);
  // Tile by tile even where one Herk could do it all: cuBLAS's is a quarter slower than its Gemm.
  backend.ForEach(p.c.cols / block, [&](int64_t tile) {
    const int64_t col = tile * block, gap = first_col + tile * col_step - first_row;
    // Where the diagonal enters this tile column, and where it leaves.
    const int64_t top = std::clamp<int64_t>((gap + row_step - 1) / row_step * block, 0, p.c.rows);
    const int64_t bottom = top + (top < p.c.rows && gap >= 0 && gap % row_step == 0) * block;
    const bool by_herk = passes == 0 && bottom > top;
    if (by_herk) {
      backend.Herk(alpha, p.left.Block(top, block, 0, p.left.cols()), !lower,
                   p.c.Block(top, block, col, block));
    }
    const int64_t start = lower ? 0 : by_herk ? bottom : top;
    const int64_t stop = !lower ? p.c.rows : by_herk ? top : bottom;
    if (stop > start) multiply(start, col, p.c.Block(start, stop - start, col, block));
  });
}

void TileTrsm(Backend& backend, Indices windows, ffi::AnyBuffer t, ffi::AnyBuffer b, Output result,
              double alpha, bool left, bool lower, bool adjoint, bool unit) {
  WindowReader reader(backend, windows, Overwrite(backend, b, result));
  const Matrix triangle = reader.Argument(t), x = reader.Target();
  if (triangle.empty() || x.empty()) return;
  Require(triangle.rows == triangle.cols && triangle.rows == (left ? x.cols : x.rows),
          "the windows of a triangular solve do not conform");
  backend.Trsm(left ? Side::kRight : Side::kLeft, alpha, {{triangle, adjoint}, !lower, unit}, x);
}

void TilePotrf(Backend& backend, Indices windows, ffi::AnyBuffer a, Output result,
               ffi::ResultBufferR0<ffi::S32> info, bool lower) {
  const Matrix tile = WindowReader(backend, windows, Overwrite(backend, a, result)).Target();
  if (tile.empty()) return backend.Zero(info->typed_data(), sizeof(int32_t));
  Require(tile.rows == tile.cols, "the window of a Cholesky factorization is not square");
  backend.Potrf(tile, !lower, info->typed_data());
}

void TileGetrf(Backend& backend, Indices windows, ffi::AnyBuffer a, Output result, Output pivots) {
  const Matrix panel = Panel(backend, windows, a, result, pivots, sizeof(int64_t));
  if (!panel.empty()) backend.Getrf(panel, static_cast<int64_t*>(pivots->untyped_data()));
}

void TileGeqrf(Backend& backend, Indices windows, ffi::AnyBuffer a, Output result, Output tau) {
  const Matrix panel = Panel(backend, windows, a, result, tau, SizeOf(TypeOf(a)));
  if (!panel.empty()) backend.Geqrf(panel, tau->untyped_data());
}

}  // namespace distlinalg
