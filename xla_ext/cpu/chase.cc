// Bulge chasing on a CPU. Sums have a fixed order, and BUILD forbids fused products in this file,
// so every processor rounds alike.
#include <vector>

#include "xla_ext/common/eigensolver.h"
#include "xla_ext/common/vectorized.h"

namespace distlinalg {
namespace {

constexpr int kLanes = 8;
// Sweeps that go down the band together, two blocks apart, so that those stay in cache.
constexpr int kPipeline = 16;

// Vectors have kSize entries, a multiple of kLanes, of which those from b on are zero.
template <typename T, int kSize>
class Chaser {
 public:
  explicit Chaser(const Chase& chase)
      : c_(chase), b_(chase.b), a_(Index{chase.n + b_ + 2 * kSize} * (kLd + 1)) {
    const T* band = static_cast<const T*>(c_.band);
    for (int j = 0; j < c_.n; ++j) {
      for (int d = 0; d <= b_ && j + d < c_.n; ++d) {
        const T entry = *At(j + d, j) = band[j * Index{b_ + 1} + d];
        if (c_.hermitian) *At(j, j + d) = d > 0 ? Conj(entry) : As<T>(Re(entry));
      }
    }
  }

  void Run() {
    for (int first = 0; first < c_.n; first += kPipeline) {
      Sweep sweeps[kPipeline];
      const int count = std::min(kPipeline, c_.n - first), steps = (c_.n - first) / b_ + 1;
      for (int time = 0; time < steps + 2 * count; ++time) {
        for (int k = 0; k < count && 2 * k <= time; ++k) Step(first + k, time - 2 * k, sweeps[k]);
      }
    }
  }

 private:
  using Vector = std::array<T, kSize>;
  struct Sweep {
    Vector v;
    T tau;
  };
  static constexpr Index kLd = 3 * kSize;  // of the dense matrix that the band's storage overlays

  T* At(Index i, Index j) { return &a_[kSize + i + j * kLd]; }

  // x^H y
  template <typename U>
  static U Dot(const U* x, const U* y) {
    U sums[kLanes] = {};
    for (int i = 0; i < kSize; i += kLanes) {
      for (int k = 0; k < kLanes; ++k) sums[k] = sums[k] + Conj(x[i + k]) * y[i + k];
    }
    for (int half = kLanes / 2; half > 0; half /= 2) {
      for (int k = 0; k < half; ++k) sums[k] = sums[k] + sums[k + half];
    }
    return sums[0];
  }

  // (the b x b block at `corner`) v
  Vector Times(const T* corner, const Vector& v) const {
    Vector y = {};
    for (int j = 0; j < b_; ++j) {
      for (int i = 0; i < kSize; ++i) y[i] = y[i] + corner[i + j * kLd] * v[j];
    }
    std::fill(y.begin() + b_, y.end(), T{});
    return y;
  }

  // Takes b entries of a column to beta e1.
  Sweep Reflect(T* column) const {
    Wide<T> x[kSize] = {};
    for (int i = 0; i < b_; ++i) x[i] = As<Wide<T>>(column[i]);
    double scale = 1;
    if (Re(Dot(x, x)) < kSmallSquare) {
      for (Wide<T>& entry : x) entry = entry * (scale = kEnlarge);
    }
    const Reflector h(x[0], Re(Dot(x, x)), !std::all_of(x + 1, x + kSize, IsZero<Wide<T>>));
    Sweep found;
    for (int i = 0; i < kSize; ++i) found.v[i] = As<T>(x[i] * h.factor);
    found.v[0] = As<T>(1.0), found.tau = As<T>(h.tau);
    std::fill_n(column, b_, T{}), column[0] = As<T>(h.beta / scale);
    return found;
  }

  void Keep(int side, int s, int top, const Sweep& sweep) const {
    T* tiles = static_cast<T*>(c_.tiles[side]);
    for (int i = 0, run; c_.tiles[0] && i < b_; i += run) {
      run = std::min({b_ - i, c_.block - (top + i) % c_.block, std::max(1, c_.n - top - i)});
      if (const Index place = c_.Place(s, top + i); place >= 0) {
        std::copy_n(&sweep.v[i], run, tiles + place);
        if (i == 0) tiles[place] = sweep.tau;
      }
    }
  }

  // D = H^H D H. Both triangles are kept, but its last row has just come from the block below.
  void ReflectBothSides(T* d, const Sweep& sweep) const {
    const auto [v, tau] = sweep;
    for (int i = 0; i + 1 < b_; ++i) d[i + (b_ - 1) * kLd] = Conj(d[b_ - 1 + i * kLd]);
    Vector w = Times(d, v);
    const Real<T> half = Square(tau) / 2 * Re(Dot(v.data(), w.data()));
    for (int i = 0; i < kSize; ++i) w[i] = w[i] * tau - v[i] * half;
    for (int j = 0; j < b_; ++j) {
      T* __restrict column = d + j * kLd;
      const T vj = Conj(v[j]), wj = Conj(w[j]);
      for (int i = 0; i < kSize; ++i) column[i] = column[i] - (v[i] * wj + w[i] * vj);
    }
  }

  // D = H^H D G, for the G that clears its first row. Returns that.
  Sweep ClearFirstRow(T* d, const Sweep& sweep) const {
    const auto [v, tau] = sweep;
    Vector row, sums;
    for (int j = 0; j < b_; ++j) sums[j] = Dot(v.data(), d + j * kLd) * Conj(tau);
    for (int j = 0; j < b_; ++j) {
      T* __restrict column = d + j * kLd;
      row[j] = Conj(column[0] - sums[j]);
      for (int i = 0; i < kSize; ++i) column[i] = column[i] - v[i] * sums[j];
    }
    const Sweep g = Reflect(row.data());
    const Vector y = Times(d, g.v);
    for (int j = 0; j < b_; ++j) {
      T* __restrict column = d + j * kLd;
      const T gj = g.tau * Conj(g.v[j]);
      for (int i = 0; i < kSize; ++i) column[i] = column[i] - y[i] * gj;
      column[0] = row[j];
    }
    return g;
  }

  void Step(int s, int step, Sweep& sweep) {
    const int top = s + 1 + step * b_;
    if (step == 0) {
      sweep = Reflect(At(top, s));
      Real<T>* diagonals = static_cast<Real<T>*>(c_.diagonals);
      diagonals[s] = Re(*At(s, s)), diagonals[c_.n + s] = Re(*At(top, s));
    }
    if (top >= c_.n) return;
    Keep(0, s, top, sweep);
    if (c_.hermitian) {
      ReflectBothSides(At(top, top), sweep);
    } else {
      Keep(1, s, top, sweep = ClearFirstRow(At(top, top), sweep));
    }
    const auto [v, tau] = sweep;
    T* below = At(top + b_, top);
    // The block below gets that reflector from the right, and the next one from the left.
    Vector y = Times(below, v);
    for (int i = 0; i < kSize; ++i) below[i] = below[i] - (y[i] = y[i] * tau);
    const auto [u, next] = sweep = Reflect(below);
    const T overlap = Dot(u.data(), y.data());
    Vector sums;
    for (int j = 1; j < b_; ++j) sums[j] = Dot(u.data(), below + j * kLd);
    for (int j = 1; j < b_; ++j) {
      T* __restrict column = below + j * kLd;
      const T vj = Conj(v[j]), uj = (sums[j] - overlap * vj) * Conj(next);
      for (int i = 0; i < kSize; ++i) column[i] = column[i] - y[i] * vj - u[i] * uj;
    }
  }

  const Chase c_;
  const int b_;
  std::vector<T> a_;
};

template <typename T, int kSize>
DISTLINALG_REPRODUCIBLE void Run(Chaser<T, kSize>& chaser) {
  chaser.Run();
}

}  // namespace

void ChaseBulges(Backend&, Type type, const Chase& chase) {
  constexpr int kSize = kWidestBand / 2;
  Require(chase.b <= kSize, "on a CPU, a band's width must be at most ", kSize);
  WithType(type, [&]<typename T>(T) {
    Chaser<T, kSize> chaser(chase);
    Run(chaser);
  });
}

}  // namespace distlinalg
