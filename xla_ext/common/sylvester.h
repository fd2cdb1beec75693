// The step of substitution in a Sylvester equation: one block of up to 2x2 unknowns, in double
// precision. NVRTC compiles this too.
#ifndef XLA_EXT_COMMON_SYLVESTER_H_
#define XLA_EXT_COMMON_SYLVESTER_H_

#include "xla_ext/common/scalar.h"

namespace distlinalg {

// A batch of the equations of BatchedSylvester. All are row-major, and x begins as c.
struct Equations {
  Index count;
  int m, n;
  bool discrete;
  const void *a, *b, *rows, *cols;
  void* x;
};

// Zero over zero is zero.
template <typename W>
W Quotient(W c, W d, double tolerance = 0) {
  const double size = Size(d);
  if (IsZero(c) || (Size(c) <= tolerance && size * size <= tolerance)) return {};
  if constexpr (sizeof(W) > sizeof(double)) {
    const W unit{d.re / size, d.im / size}, scaled = c * Conj(unit) * (1 / Square(unit));
    return {scaled.re / size, scaled.im / size};
  } else {
    return c / d;
  }
}

// Overwrites the last column of a system of up to four equations by its solution. No index depends
// on the data, so a GPU keeps it in registers.
template <typename W, int n>
void Eliminate(W (&m)[n][n + 1]) {
  for (int k = 0; k < n; ++k) {
    for (int i = k + 1; i < n; ++i) {
      if (!(Size(m[i][k]) > Size(m[k][k]))) continue;
      for (int j = k; j <= n; ++j) {
        const W upper = m[k][j];
        m[k][j] = m[i][j], m[i][j] = upper;
      }
    }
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

// Solves for the p x q block of e.x at (i, j), from which the earlier columns' terms have been
// taken. e.ax has the terms of A X from the rows below it.
template <int p, int q, typename W, typename Equation>
void SolveBlock(Equation& e, int i, int j) {
  W m[p * q][p * q + 1];
  for (int k = 0; k < p * q; ++k) {
    const int row = i + k % p, col = j + k / p;
    for (int f = 0; f < p * q; ++f) {
      const int r = i + f % p, c = j + f / p;
      m[k][f] = e.discrete ? e.a(row, r) * e.b(c, col) - As<W>(1.0 * (k == f))
                           : (c == col ? e.a(row, r) : W{}) + (r == row ? e.b(c, col) : W{});
    }
    W known = e.discrete ? W{} : e.ax(row, col);
    for (int c = j; e.discrete && c < j + q; ++c) known = known + e.ax(row, c) * e.b(c, col);
    m[k][p * q] = e.x(row, col) - known;
  }
  if constexpr (p * q == 1) {
    m[0][1] = Quotient(m[0][1], m[0][0], fmin(e.rows(i, 1), e.cols(j, 1)));
  } else {
    Eliminate(m);
  }
  for (int k = 0; k < p * q; ++k) {
    e.x(i + k % p, j + k / p) = e.rows(i, 0) > e.cols(j, 0) ? m[k][p * q] : W{};
  }
}

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_SYLVESTER_H_
