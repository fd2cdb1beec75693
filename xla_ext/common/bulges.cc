// Chases a chain of double-shift bulges through one window of a Hessenberg matrix.
//
// The bulges are only two rows apart. That is possible because each reflector reaches the last row
// of its columns one step late, when the bulge ahead has left that row.
#include <cfloat>

#include "xla_ext/common/host_matrix.h"
#include "xla_ext/common/schur.h"

namespace distlinalg {
namespace {

using Shift = Complex<double>;

// All are counted from the window's corner, and the last four may lie outside it.
struct Chain {
  int32_t bulges, lo, hi;
  int32_t top, end;  // the rows of the block that the sweep runs through
  int32_t from, to;  // the first bulge's next column to clear, before and after
};

// I - tau v v^H, where v = (1, v1, v2).
template <typename W>
struct Small {
  // The one whose adjoint takes x to a multiple of e1. It leaves that in x.
  static Small Clearing(W* x) {
    const double size = std::max({Size(x[0]), Size(x[1]), Size(x[2])});
    if (size < DBL_MIN || (IsZero(x[1]) && IsZero(x[2]))) return x[1] = x[2] = W{}, Small{};
    const double scale = std::ldexp(1.0, -std::ilogb(size));
    const W head = x[0] * scale, x1 = x[1] * scale, x2 = x[2] * scale;
    const Reflector<W> found(head, Square(head) + Square(x1) + Square(x2), true);
    x[0] = As<W>(found.beta / scale), x[1] = x[2] = W{};
    return {found.tau, x1 * found.factor, x2 * found.factor};
  }

  // Multiplies `count` rows of three columns by it.
  DISTLINALG_VECTORIZED void FromRight(W* __restrict x0, W* __restrict x1, W* __restrict x2,
                                       int count) const {
    const W t0 = tau, t1 = tau * Conj(v1), t2 = tau * Conj(v2), w1 = v1, w2 = v2;
    for (int i = 0; i < count; ++i) {
      const W sum = x0[i] + x1[i] * w1 + x2[i] * w2;
      x0[i] = x0[i] - sum * t0, x1[i] = x1[i] - sum * t1, x2[i] = x2[i] - sum * t2;
    }
  }

  // Multiplies three rows by its adjoint, in `count` columns. At the end there are only two.
  DISTLINALG_VECTORIZED void FromLeft(W* x, int ld, int count, bool three) const {
    const W t0 = Conj(tau), t1 = t0 * v1, t2 = t0 * v2, w1 = Conj(v1), w2 = Conj(v2);
    for (int j = 0; j < count; ++j, x += ld) {
      const W sum = x[0] + x[1] * w1 + (three ? x[2] * w2 : W{});
      x[0] = x[0] - sum * t0, x[1] = x[1] - sum * t1;
      if (three) x[2] = x[2] - sum * t2;
    }
  }

  W tau, v1, v2;
};

// A multiple of the first column of (H - s0)(H - s1), for the part of H from row k on.
template <typename W>
void FirstColumn(const HostMatrix<W>& h, int k, bool three, Shift s0, Shift s1, W* x) {
  const auto at = [&](int i, int j) { return As<Shift>(h(k + i, k + j)); };
  const double size = Size(at(0, 0) - s1) + Size(at(1, 0));
  if (size < DBL_MIN) return;
  const Shift first = (at(0, 0) - s1) * (1 / size), second = at(1, 0) * (1 / size);
  x[0] = As<W>((at(0, 0) - s0) * first + at(0, 1) * second);
  x[1] = As<W>(((at(0, 0) - s0) + (at(1, 1) - s1)) * second);
  if (three) x[2] = As<W>(at(2, 1) * second);
}

// Whether h(k + 1, k) is small beside its neighbours, and too small to move their eigenvalues.
template <typename W>
bool Negligible(const HostMatrix<W>& h, int k, double eps, double tiny) {
  const double below = Size(h(k + 1, k)), above = Size(h(k, k + 1));
  const double corner = Size(h(k + 1, k + 1)), gap = Size(h(k, k) - h(k + 1, k + 1));
  if (below <= tiny) return true;
  if (below > eps * (Size(h(k, k)) + corner)) return false;
  const double scale = std::max({below, above, corner, gap});
  return below * (above / scale) <= std::max(tiny, eps * corner * (gap / scale));
}

template <typename W>
class Chase {
 public:
  Chase(HostMatrix<W>& h, const Chain& chain, bool single)
      : u(HostMatrix<W>::Identity(h.rows)),
        h_(h),
        c_(chain),
        spare_(h.rows),
        eps_(single ? FLT_EPSILON : DBL_EPSILON),
        tiny_((single ? FLT_MIN : DBL_MIN) / eps_) {}

  // Moves bulge i as far as it can go. Those ahead of it have moved already.
  void Move(int i, Shift s0, Shift s1, Small<W>& last) {
    const int first = std::max(c_.from - 2 * i, c_.top - 1);
    for (int k = first; k < std::min(c_.to - 2 * i, c_.end - 2); ++k) {
      const bool three = k + 3 < c_.end, inside = k >= c_.top;
      Require(k + 1 - inside >= c_.lo && k + 2 + three < c_.hi, "a bulge leaves its window");
      W x[3] = {};
      if (inside && three) last.FromRight(&h_(k + 3, k), &h_(k + 3, k + 1), &h_(k + 3, k + 2), 1);
      if (inside) std::copy_n(&h_(k + 1, k), 2 + three, x);
      // A bulge begins at the top, and begins again wherever the matrix has split.
      const bool begins = IsZero(x[0]) && IsZero(x[1]) && IsZero(x[2]);
      if (begins) FirstColumn(h_, k + 1, three, s0, s1, x);
      last = Small<W>::Clearing(x);
      if (!begins) std::copy_n(x, 2 + three, &h_(k + 1, k));

      const auto from_right = [&](HostMatrix<W>& a, int row, int stop) {
        W* third = three ? &a(row, k + 3) : spare_.data();
        last.FromRight(&a(row, k + 1), &a(row, k + 2), third, std::min(stop, c_.hi) - row);
      };
      last.FromLeft(&h_(k + 1, k + 1), h_.ld, c_.hi - k - 1, three);
      from_right(h_, c_.lo, k + 4);
      from_right(u, first + 1, k + 4 + 2 * i);  // Its other rows are still zero here.
      if (inside && Negligible(h_, k, eps_, tiny_)) h_(k + 1, k) = W{};
    }
  }

  HostMatrix<W> u;

 private:
  HostMatrix<W>& h_;
  const Chain c_;
  std::vector<W> spare_;  // zeros, for the third column of the last reflector
  const double eps_, tiny_;
};

}  // namespace

void ChaseChain(Backend& backend, Any window, Any shifts, Any reflectors, Integers indices,
                Out result, Out u, Out last) {
  Chain chain;
  Require(indices.size_bytes() == sizeof(chain), "a chain has seven indices");
  backend.CopyToHost(&chain, indices.typed_data(), sizeof(chain));
  const Matrix source = Single(window);
  const HostMatrix<Shift> s(backend, Single(shifts));
  WithWideType(source.type, [&]<typename W>(W) {
    HostMatrix<W> h(backend, source), v(backend, Single(reflectors));
    Require(h.rows == h.cols && chain.lo >= 0 && chain.hi <= h.rows, "a chain leaves its window");
    Require(s.cols == 2 && v.cols == 3 && chain.bulges <= std::min(s.rows, v.rows),
            "each bulge needs two shifts and a reflector");
    for (int64_t index : {chain.top, chain.end, chain.from, chain.to}) {
      Require(std::abs(index) <= INT32_MAX / 2, "a chain's index is past 2^30");
    }
    Chase<W> chase(h, chain, !IsDouble(source.type));
    for (int i = 0; i < chain.bulges; ++i) {
      Small<W> reflector{v(i, 0), v(i, 1), v(i, 2)};
      chase.Move(i, s(i, 0), s(i, 1), reflector);
      v(i, 0) = reflector.tau, v(i, 1) = reflector.v1, v(i, 2) = reflector.v2;
    }
    h.Write(backend, Single(*result));
    chase.u.Write(backend, Single(*u));
    v.Write(backend, Single(*last));
  });
}

}  // namespace distlinalg
