#include "xla_ext/common/tiles.h"

#include <vector>

namespace distlinalg {
namespace {

class WindowReader {
 public:
  WindowReader(Backend& backend, const Indices& windows, size_t count) : values_(count) {
    Require(windows.element_count() == count, "expected ", count, " window indices, got ",
            windows.element_count());
    backend.CopyToHost(values_.data(), windows.typed_data(), windows.size_bytes());
  }

  int64_t Index() { return values_[next_++]; }

  Matrix Window(const Matrix& whole) {
    int64_t row = Index(), rows = Index(), col = Index(), cols = Index();
    return whole.Block(col, cols, row, rows);
  }

 private:
  std::vector<int32_t> values_;
  size_t next_ = 0;
};

// The transposed equation: c^T += right^T left^T, with the views being the transposes.
struct Product {
  Product(WindowReader& reader, Matrix a, bool adjoint_a, Matrix b, bool adjoint_b, Matrix whole)
      : right{reader.Window(a), adjoint_a},
        left{reader.Window(b), adjoint_b},
        c(reader.Window(whole)) {
    Require(a.type == c.type && b.type == c.type, "the matrices of a product differ in type");
    Require(
        empty() || (left.rows() == c.rows && right.cols() == c.cols && left.cols() == right.rows()),
        "the windows of a product do not conform");
  }

  bool empty() const { return c.empty() || left.stored.empty() || right.stored.empty(); }

  Operand right, left;
  Matrix c;
};

}  // namespace

void TileGemm(Backend& backend, Indices windows, ffi::AnyBuffer a, ffi::AnyBuffer b,
              ffi::AnyBuffer c, Output result, double alpha, double beta, bool adjoint_a,
              bool adjoint_b) {
  WindowReader reader(backend, windows, 12);
  Product p(reader, Matrix::Of(a), adjoint_a, Matrix::Of(b), adjoint_b,
            Overwrite(backend, c, result));
  if (!p.empty()) backend.Gemm(alpha, p.left, p.right, beta, p.c);
}

void TileHerk(Backend& backend, Indices windows, ffi::AnyBuffer a, ffi::AnyBuffer b,
              ffi::AnyBuffer c, Output result, double alpha, bool adjoint_a, bool adjoint_b,
              int64_t block, int64_t row_stride, int64_t col_stride) {
  WindowReader reader(backend, windows, 14);
  Product p(reader, Matrix::Of(a), adjoint_a, Matrix::Of(b), adjoint_b,
            Overwrite(backend, c, result));
  if (p.empty()) return;
  Require(block > 0 && row_stride > 0 && col_stride > 0, "block and strides must be positive");
  Require(p.c.rows % block == 0 && p.c.cols % block == 0, "the window is not whole tiles");

  // In the transposed view, the buffer's tile rows are tile columns and the triangle is lower.
  const int64_t first_col = reader.Index(), first_row = reader.Index();
  const int64_t col_step = row_stride, row_step = col_stride;
  const int64_t depth = p.left.cols();
  // Tile by tile even where one Herk could do it all: cuBLAS's is a quarter slower than its Gemm.
  backend.ForEach(p.c.cols / block, [&](int64_t tile) {
    const int64_t col = tile * block, gap = first_col + tile * col_step - first_row;
    int64_t row = gap > 0 ? (gap + row_step - 1) / row_step * block : 0;
    if (row < p.c.rows && gap >= 0 && gap % row_step == 0) {
      backend.Herk(alpha, p.left.Block(row, block, 0, depth), p.c.Block(row, block, col, block));
      row += block;
    }
    if (const int64_t height = p.c.rows - row; height > 0) {
      backend.Gemm(alpha, p.left.Block(row, height, 0, depth), p.right.Block(0, depth, col, block),
                   1, p.c.Block(row, height, col, block));
    }
  });
}

void TileTrsm(Backend& backend, Indices windows, ffi::AnyBuffer t, ffi::AnyBuffer b, Output result,
              double alpha, bool left, bool lower, bool adjoint, bool unit) {
  WindowReader reader(backend, windows, 8);
  const Matrix triangle = reader.Window(Matrix::Of(t));
  const Matrix x = reader.Window(Overwrite(backend, b, result));
  if (triangle.empty() || x.empty()) return;
  Require(triangle.type == x.type, "the matrices of a triangular solve differ in type");
  Require(triangle.rows == triangle.cols && triangle.rows == (left ? x.cols : x.rows),
          "the windows of a triangular solve do not conform");
  backend.Trsm(left ? Side::kRight : Side::kLeft, alpha, {{triangle, adjoint}, !lower, unit}, x);
}

void TilePotrf(Backend& backend, Indices windows, ffi::AnyBuffer a, Output result,
               ffi::ResultBufferR0<ffi::S32> info) {
  const Matrix tile = WindowReader(backend, windows, 4).Window(Overwrite(backend, a, result));
  if (tile.empty()) return backend.Zero(info->typed_data(), sizeof(int32_t));
  Require(tile.rows == tile.cols, "the window of a Cholesky factorization is not square");
  backend.Potrf(tile, info->typed_data());
}

}  // namespace distlinalg
