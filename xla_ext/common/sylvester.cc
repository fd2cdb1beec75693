// Substitution in the Sylvester equations of small triangular matrices, in double precision.
//
// LAPACK's trsyl has no discrete form, and it enlarges denominators that are small beside the whole
// matrix, which spoils a graded one. Ranks that each solve the same equation here round alike.
#include "xla_ext/common/host_matrix.h"
#include "xla_ext/common/schur.h"
#include "xla_ext/common/vectorized.h"

namespace distlinalg {
namespace {

using Tags = HostMatrix<double>;  // a label and a tolerance in each row

// Zero over zero is zero.
template <typename W>
W Quotient(W c, W d, double tolerance = 0) {
  const double size = Size(d);
  if (IsZero(c) || (Size(c) <= tolerance && size * size <= tolerance)) return {};
  if constexpr (kIsComplex<W>) {
    const W unit{d.re / size, d.im / size}, scaled = c * Conj(unit) * (1 / Square(unit));
    return {scaled.re / size, scaled.im / size};
  } else {
    return c / d;
  }
}

// y += alpha x
template <typename W>
void Axpy(int count, W alpha, const W* __restrict x, W* __restrict y) {
  if (IsZero(alpha)) return;
  for (int i = 0; i < count; ++i) y[i] = y[i] + x[i] * alpha;
}

// Overwrites the last column of a system of up to four equations by its solution.
template <typename W, int n>
void Eliminate(W (&m)[n][n + 1]) {
  for (int k = 0; k < n; ++k) {
    int pivot = k;
    for (int i = k + 1; i < n; ++i) pivot = Size(m[i][k]) > Size(m[pivot][k]) ? i : pivot;
    std::swap(m[k], m[pivot]);
    for (int i = k + 1; i < n; ++i) {
      const W factor = Quotient(m[i][k], m[k][k]);
      for (int j = k + 1; j <= n; ++j) m[i][j] = m[i][j] - factor * m[k][j];
    }
  }
  for (int k = n - 1; k >= 0; --k) {
    for (int j = k + 1; j < n; ++j) m[k][n] = m[k][n] - m[k][j] * m[j][n];
    m[k][n] = Quotient(m[k][n], m[k][k]);
  }
}

template <typename W>
struct Equation {
  // Overwrites the p x q block of x at (i, j) by the solution for those diagonal blocks of a and b.
  template <int p, int q>
  void SolveBlock(int i, int j) {
    W m[p * q][p * q + 1];
    for (int e = 0; e < p * q; ++e) {
      const int row = i + e % p, col = j + e / p;
      for (int f = 0; f < p * q; ++f) {
        const int r = i + f % p, c = j + f / p;
        m[e][f] = discrete ? a(row, r) * b(c, col) - As<W>(1.0 * (e == f))
                           : (c == col ? a(row, r) : W{}) + (r == row ? b(c, col) : W{});
      }
      m[e][p * q] = x(row, col);
    }
    if constexpr (p * q == 1) {
      m[0][1] = Quotient(m[0][1], m[0][0], std::min(rows(i, 1), cols(j, 1)));
    } else {
      Eliminate(m);
    }
    for (int e = 0; e < p * q; ++e) {
      x(i + e % p, j + e / p) = rows(i, 0) > cols(j, 0) ? m[e][p * q] : W{};
    }
  }

  // The same for all of q columns, from the bottom up. Then takes them out of the later columns.
  template <int q>
  DISTLINALG_REPRODUCIBLE void SolveColumns(int j) {
    HostMatrix<W> ax(a.rows, q);
    for (int stop = a.rows, i; stop > 0; stop = i) {
      i = stop - 1 - (stop > 1 && !IsZero(a(stop - 1, stop - 2)));
      for (int c = 0; c < q; ++c) {
        for (int r = i; r < stop; ++r) {
          W known = discrete ? W{} : ax(r, c);
          for (int k = 0; discrete && k < q; ++k) known = known + ax(r, k) * b(j + k, j + c);
          x(r, j + c) = x(r, j + c) - known;
        }
      }
      stop - i == 1 ? SolveBlock<1, q>(i, j) : SolveBlock<2, q>(i, j);
      for (int c = 0; c < q; ++c) {
        for (int k = i; k < stop; ++k) Axpy(stop, x(k, j + c), &a(0, k), &ax(0, c));
      }
    }
    for (int c = j + q; c < b.rows; ++c) {
      for (int k = 0; k < q; ++k) {
        Axpy(a.rows, W{} - b(j + k, c), discrete ? &ax(0, k) : &x(0, j + k), &x(0, c));
      }
    }
  }

  void Solve() {
    Require(a.rows == x.rows && a.cols == x.rows && b.rows == x.cols && b.cols == x.cols &&
                rows.rows == x.rows && cols.rows == x.cols && rows.cols == 2 && cols.cols == 2,
            "the matrices of a Sylvester equation do not conform");
    for (int j = 0, q; j < b.rows; j += q) {
      q = 1 + (j + 1 < b.rows && !IsZero(b(j + 1, j)));
      q == 1 ? SolveColumns<1>(j) : SolveColumns<2>(j);
    }
  }

  HostMatrix<W> x;
  const HostMatrix<W> a, b;
  const Tags rows, cols;
  const bool discrete;
};

int64_t CommonBatch(std::initializer_list<Any> buffers) {
  const int64_t count = BatchSize(*buffers.begin());
  for (const Any& x : buffers) Require(BatchSize(x) == count, "the batches differ");
  return count;
}

}  // namespace

void BatchedSylvester(Backend& backend, Any c, Any a, Any b, Any rows, Any cols, Out x,
                      int64_t discrete) {
  const int64_t count = CommonBatch({c, a, b, rows, cols, *x});
  WithWideType(TypeOf(c), [&]<typename W>(W) {
    for (int64_t i = 0; i < count; ++i) {
      const auto at = [&](const Any& buffer) { return Matrix::Of(buffer).Member(i); };
      Equation<W> equation{{backend, at(c)},    {backend, at(a)},    {backend, at(b)},
                           {backend, at(rows)}, {backend, at(cols)}, discrete != 0};
      equation.Solve();
      equation.x.Write(backend, at(*x));
    }
  });
}

void BatchedSquareRoot(Backend& backend, Any t, Any rows, Out result) {
  using W = Complex<double>;
  const int64_t count = CommonBatch({t, rows, *result});
  for (int64_t member = 0; member < count; ++member) {
    HostMatrix<W> u(backend, Matrix::Of(t).Member(member));
    const Tags tags(backend, Matrix::Of(rows).Member(member));
    Require(u.rows == u.cols && tags.rows == u.rows && tags.cols == 2,
            "a square root needs a square matrix, and a tolerance for each row");
    for (int j = 0; j < u.cols; ++j) {
      for (int i = j - 1; i >= 0; --i) {
        u(i, j) = Quotient(u(i, j), u(i, i) + u(j, j), std::min(tags(i, 1), tags(j, 1)));
        Axpy(i, W{} - u(i, j), &u(0, i), &u(0, j));
      }
    }
    u.Write(backend, Matrix::Of(*result).Member(member));
  }
}

}  // namespace distlinalg
