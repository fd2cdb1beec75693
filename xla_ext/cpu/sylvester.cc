// Substitutes in Sylvester equations column by column.
#include "xla_ext/common/host_matrix.h"
#include "xla_ext/common/schur.h"

namespace distlinalg {
namespace {

template <typename W>
struct Equation {
  // Solves for q columns, from the bottom up. Then takes them out of the later columns.
  template <int q>
  DISTLINALG_REPRODUCIBLE void SolveColumns(int j) {
    for (int c = j; c < j + q; ++c) std::fill_n(&ax(0, c), a.rows, W{});
    for (int stop = a.rows, i; stop > 0; stop = i) {
      i = stop - 1 - (stop > 1 && !IsZero(a(stop - 1, stop - 2)));
      stop - i == 1 ? SolveBlock<1, q, W>(*this, i, j) : SolveBlock<2, q, W>(*this, i, j);
      for (int c = j; c < j + q; ++c) {
        for (int k = i; k < stop; ++k) Axpy(stop, x(k, c), &a(0, k), &ax(0, c));
      }
    }
    for (int c = j + q; c < b.rows; ++c) {
      for (int k = j; k < j + q; ++k) {
        Axpy(a.rows, W{} - b(k, c), discrete ? &ax(0, k) : &x(0, k), &x(0, c));
      }
    }
  }

  void Solve() {
    for (int j = 0, q; j < b.rows; j += q) {
      q = 1 + (j + 1 < b.rows && !IsZero(b(j + 1, j)));
      q == 1 ? SolveColumns<1>(j) : SolveColumns<2>(j);
    }
  }

  W& ax(int i, int j) { return terms(i, j % 2); }

  HostMatrix<W> x;
  const HostMatrix<W> a, b;
  const HostMatrix<double> rows, cols;
  const bool discrete;
  HostMatrix<W> terms{a.rows, 2};
};

}  // namespace

void SolveSylvester(Backend& backend, Type type, const Equations& e) {
  WithWideType(type, [&]<typename W>(W) {
    for (int64_t i = 0; i < e.count; ++i) {
      const auto at = [&](const void* data, Type type, int rows, int cols) {
        return Matrix{type, static_cast<char*>(const_cast<void*>(data)), cols, rows, cols}.Member(
            i);
      };
      Equation<W> equation{
          {backend, at(e.x, type, e.m, e.n)},          {backend, at(e.a, type, e.m, e.m)},
          {backend, at(e.b, type, e.n, e.n)},          {backend, at(e.rows, RealOf(type), e.m, 2)},
          {backend, at(e.cols, RealOf(type), e.n, 2)}, e.discrete};
      equation.Solve();
      equation.x.Write(backend, at(e.x, type, e.m, e.n));
    }
  });
}

}  // namespace distlinalg
