// One step of a chain of double-shift bulges in a Hessenberg matrix. NVRTC compiles this too.
//
// The bulges are only two rows apart. That is possible because each reflector reaches the last row
// of its columns one step late, when the bulge ahead has left that row.
#ifndef XLA_EXT_COMMON_BULGES_H_
#define XLA_EXT_COMMON_BULGES_H_

#include "xla_ext/common/scalar.h"

namespace distlinalg {

using Shift = Complex<double>;

constexpr double kLeastNormal = 0x1p-1022;

// All are counted from the window's corner, and the last four may lie outside it.
struct Chain {
  // The columns that bulge i clears in this window.
  int First(int i) const { return from - 2 * i > top - 1 ? from - 2 * i : top - 1; }
  int Stop(int i) const { return to - 2 * i < end - 2 ? to - 2 * i : end - 2; }
  // Whether the reflector that clears column k has three rows. At the end there are only two.
  bool Three(int k) const { return k + 3 < end; }

  int bulges, lo, hi;
  int top, end;  // the rows of the block that the sweep runs through
  int from, to;  // the first bulge's next column to clear, before and after
};

// The row-major operands and results of ChaseChain, for a window of this order.
struct ChainWindow {
  Chain chain;
  int order;
  const void *window, *shifts;
  void *result, *u, *reflectors;
};

// I - tau v v^H, where v = (1, v1, v2).
template <typename W>
struct Small {
  // The one whose adjoint takes x to a multiple of e1. It leaves that in x.
  static Small Clearing(W* x) {
    const double size = fmax(Size(x[0]), fmax(Size(x[1]), Size(x[2])));
    if (size < kLeastNormal || (IsZero(x[1]) && IsZero(x[2]))) return x[1] = x[2] = W{}, Small{};
    const double scale = ldexp(1.0, -ilogb(size));
    const W head = x[0] * scale, x1 = x[1] * scale, x2 = x[2] * scale;
    const Reflector<W> found(head, Square(head) + Square(x1) + Square(x2), true);
    x[0] = As<W>(found.beta / scale), x[1] = x[2] = W{};
    return {found.tau, x1 * found.factor, x2 * found.factor};
  }

  // Multiplies a row by it.
  void FromRight(W& x0, W& x1, W& x2) const {
    const W sum = x0 + x1 * v1 + x2 * v2;
    x0 = x0 - sum * tau, x1 = x1 - sum * (tau * Conj(v1)), x2 = x2 - sum * (tau * Conj(v2));
  }

  // The same for `three` entries that are `step` apart, or two.
  void FromRight(W* x, int step, bool three) const {
    W third = three ? x[2 * step] : W{};
    FromRight(x[0], x[step], third);
    if (three) x[2 * step] = third;
  }

  // Multiplying a column by the adjoint is multiplying it, as a row, by this.
  Small Conjugate() const { return {Conj(tau), Conj(v1), Conj(v2)}; }

  W tau, v1, v2;
};

// A multiple of the first column of (H - s0)(H - s1), for the part of H from row k on.
template <typename H, typename W>
void FirstColumn(const H& h, int k, bool three, Shift s0, Shift s1, W* x) {
  const auto at = [&](int i, int j) { return As<Shift>(h(k + i, k + j)); };
  const double size = Size(at(0, 0) - s1) + Size(at(1, 0));
  if (size < kLeastNormal) return;
  const Shift first = (at(0, 0) - s1) * (1 / size), second = at(1, 0) * (1 / size);
  x[0] = As<W>((at(0, 0) - s0) * first + at(0, 1) * second);
  x[1] = As<W>(((at(0, 0) - s0) + (at(1, 1) - s1)) * second);
  if (three) x[2] = As<W>(at(2, 1) * second);
}

// Clears column k, and gives the reflector that does so. `last` is the one of the column before.
template <typename H, typename W>
Small<W> ClearColumn(H& h, const Chain& chain, int k, Shift s0, Shift s1, const Small<W>& last) {
  const bool three = chain.Three(k), inside = k >= chain.top;
  W x[3] = {};
  if (inside && three) last.FromRight(h(k + 3, k), h(k + 3, k + 1), h(k + 3, k + 2));
  if (inside) x[0] = h(k + 1, k), x[1] = h(k + 2, k), x[2] = three ? h(k + 3, k) : W{};
  // A bulge begins at the top, and begins again wherever the matrix has split.
  const bool begins = IsZero(x[0]) && IsZero(x[1]) && IsZero(x[2]);
  if (begins) FirstColumn(h, k + 1, three, s0, s1, x);
  const Small<W> found = Small<W>::Clearing(x);
  if (!begins) h(k + 1, k) = x[0], h(k + 2, k) = W{};
  if (!begins && three) h(k + 3, k) = W{};
  return found;
}

// Zeroes h(k + 1, k) if it is small beside its neighbours, and too small to move their eigenvalues.
template <typename H>
void SplitIfNegligible(H& h, const Chain& chain, int k, bool single) {
  if (k < chain.top) return;
  const double eps = single ? 0x1p-23 : 0x1p-52, tiny = (single ? 0x1p-126 : kLeastNormal) / eps;
  const double below = Size(h(k + 1, k)), above = Size(h(k, k + 1));
  const double corner = Size(h(k + 1, k + 1)), gap = Size(h(k, k) - h(k + 1, k + 1));
  if (below > tiny && below > eps * (Size(h(k, k)) + corner)) return;
  const double scale = fmax(fmax(below, above), fmax(corner, gap));
  if (below <= tiny || below * (above / scale) <= fmax(tiny, eps * corner * (gap / scale))) {
    h(k + 1, k) = {};
  }
}

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_BULGES_H_
