#include "xla_ext/common/backend.h"

namespace distlinalg {

Backend::Product Backend::Multiplier(int, double alpha, Operand a, Operand b, double beta) {
  return [=, this](int64_t row, int64_t col, Matrix c) {
    const int64_t depth = a.cols();
    Gemm(alpha, a.Block(row, c.rows, 0, depth), b.Block(0, depth, col, c.cols), beta, c);
  };
}

// Halving turns most of the work into Gemm, which both libraries do far faster than their Trsm.
void Backend::Trsm(Side side, double alpha, Triangle t, Matrix b) {
  const bool left = side == Side::kLeft;
  const int64_t n = t.matrix.rows(), leaf = LargestTriangle(b.type, left ? b.cols : b.rows);
  if (n <= leaf) return Substitute(side, alpha, t, b);

  struct Range {
    int64_t start, size;
  };
  const int64_t half = (n / 2 + leaf - 1) / leaf * leaf;
  Range first{0, half}, second{half, n - half};
  if ((t.lower != t.matrix.adjoint) != left) std::swap(first, second);
  auto of_t = [&](Range i, Range j) { return t.matrix.Block(i.start, i.size, j.start, j.size); };
  auto of_b = [&](Range i) {
    return left ? b.Block(i.start, i.size, 0, b.cols) : b.Block(0, b.rows, i.start, i.size);
  };

  Trsm(side, alpha, {of_t(first, first), t.lower, t.unit}, of_b(first));
  if (left) {
    Gemm(-1, of_t(second, first), {of_b(first), false}, alpha, of_b(second));
  } else {
    Gemm(-1, {of_b(first), false}, of_t(first, second), alpha, of_b(second));
  }
  Trsm(side, 1, {of_t(second, second), t.lower, t.unit}, of_b(second));
}

Matrix Backend::Eliminate(Matrix a, bool lower, int64_t order) {
  const int64_t rest = a.rows - order;
  const Matrix tile = a.Block(0, order, 0, order), left = a.Block(order, rest, order, rest);
  const Matrix panel = lower ? a.Block(order, rest, 0, order) : a.Block(0, order, order, rest);
  Trsm(lower ? Side::kRight : Side::kLeft, 1, {{tile, true}, lower, false}, panel);
  Herk(-1, {panel, !lower}, lower, left);
  return left;
}

void Backend::AssignEach(int64_t count, Matrix source, int64_t source_step, Matrix target,
                         int64_t target_step) {
  for (; count > 0; --count, source.data += source_step, target.data += target_step) {
    Assign({source, false}, target);
  }
}

void Backend::Products(int64_t count, Matrix a, Operand b, Matrix c) {
  for (int64_t i = 0; i < count; ++i) {
    Gemm(1, {a.Member(i), false}, {b.stored.Member(i), b.adjoint}, 0, c.Member(i));
  }
}

void Backend::Posv(int64_t count, Matrix a, Matrix b, int32_t* info) {
  for (int64_t i = 0; i < count; ++i) {
    Potrf(a.Member(i), /*lower=*/true, info + i);
    if (b.empty()) continue;
    for (bool adjoint : {false, true}) {
      Trsm(Side::kLeft, 1, {{a.Member(i), adjoint}, /*lower=*/true, /*unit=*/false}, b.Member(i));
    }
  }
}

}  // namespace distlinalg
