// The O(n^2) steps of divide and conquer, as kernels for Backend::Map. NVRTC compiles this too.
//
// A kernel computes one element. Its `lanes`, which are a GPU's warp or a CPU's one thread, share
// the loop over that element's terms.
#ifndef XLA_EXT_COMMON_SECULAR_H_
#define XLA_EXT_COMMON_SECULAR_H_

#include "xla_ext/common/scalar.h"

namespace distlinalg {

constexpr double kEps = 0x1p-52;

template <int kSize, typename Lanes, typename F>
Terms<kSize> Sums(Lanes, Index begin, Index end, F f) {
  return Lanes::template Fold<kSize>(begin, end, 0, [](double x, double y) { return x + y; }, f);
}

// Which vectors: a tridiagonal matrix's, or those of one side of an upper bidiagonal one.
enum class Vectors { kEigen, kLeft, kRight };

// The eigenproblems diag(poles) + z z^T of one level's merges, end to end. In each merge the poles
// that do not deflate come first, ascending. For singular values the poles are squared, the first
// is zero, and the matrix is M^T M, where M is diag(poles) with z^T as its first row.
struct Merges {
  static constexpr int kRows = 10, kFirstResult = 6;  // of n reals each

  Merges(Vectors kind, double* rows, const int* spans, Index n)
      : kind(kind),
        squared(kind != Vectors::kEigen),
        poles(rows),
        z(rows + n),
        ends{rows + 2 * n, rows + 3 * n},
        weights(rows + 4 * n),
        scales(rows + 5 * n),
        origin(rows + 6 * n),
        offset(rows + 7 * n),
        new_ends{rows + 8 * n, rows + 9 * n},
        start(spans),
        stop(spans + n) {}

  // Between two poles, to its own relative accuracy.
  double Gap(double x, double y) const { return (x - y) * (squared * (x + y) + (1 - squared)); }

  // Of the eigenvectors, for poles that do not deflate.
  double Entry(Index i, Index j, double scale) const {
    return weights[i] * scale / (Gap(poles[i], origin[j]) - offset[j]);
  }

  // The same entry of the vectors that are wanted.
  double Wanted(Index i, double entry, double scale) const {
    return kind != Vectors::kLeft ? entry : i == start[i] ? -scale : poles[i] * entry;
  }

  Vectors kind;
  double squared;  // 0 or 1, so that loops have no branch
  double *poles, *z;
  double* ends[2];           // the first and last rows of the halves' eigenvectors
  double *weights, *scales;  // z, corrected to fit the roots; what makes unit vectors
  double *origin, *offset;   // a root's nearest pole, and its gap from that
  double* new_ends[2];
  const int *start, *stop;  // for each pole, the range of those in its merge that do not deflate
};

// The root of 1 + sum(z^2 / (poles - x)) just above pole j, by R.-C. Li's middle way.
struct SecularRoots {
  static constexpr char kName[] = "FindSecularRoots";

  template <typename Lanes>
  void operator()(Index j, Lanes lanes) const {
    constexpr int kQuickSteps = 12, kMostSteps = 160;
    const Index first = m.start[j], stop = m.stop[j];
    if (j >= stop) return;
    const double *poles = m.poles, *z = m.z;
    const double total =
        Sums<1>(lanes, first, stop, [&](Index i) { return Terms<1>{z[i] * z[i]}; }).of[0];
    const bool last = j + 1 == stop;
    const double gap = last ? 4 * total : m.Gap(poles[j + 1], poles[j]);
    const Terms<1> middle = Sums<1>(lanes, first, stop, [&](Index i) {
      return Terms<1>{z[i] * z[i] / (m.Gap(poles[i], poles[j]) - gap / 2)};
    });
    // Measure t from the nearer pole, towards the root. Then g rises from -inf at t = 0.
    const Index near = 1 + middle.of[0] >= 0 || last ? j : j + 1;
    const double sign = near == j ? 1 : -1, origin = poles[near];
    double t = gap / 2, low = z[near] * z[near] / (2 + 4 * total / gap), high = t;
    for (int count = 0; count < kMostSteps; ++count) {
      auto with_slope = [&](Index i) {
        const double ratio = z[i] / (sign * m.Gap(poles[i], origin) - t);
        return Terms<2>{z[i] * ratio, ratio * ratio};
      };
      const Terms<2> before = Sums<2>(lanes, first, j + 1, with_slope),
                     after = Sums<2>(lanes, j + 1, stop, with_slope);
      const double behind = before.of[0], a = before.of[1], ahead = after.of[0], b = after.of[1];
      const double g = sign + behind + ahead, size = 1 + fabs(behind) + fabs(ahead);
      if (fabs(g) <= 4 * kEps * size || high - low <= 2 * kEps * low) break;
      (g < 0 ? low : high) = t;
      // Fit c - p / t + q / (gap - t) to g and its slope, and solve that.
      const double p = (near == j ? a : b) * t * t, q = (near == j ? b : a) * (gap - t) * (gap - t);
      const double c = g + p / t - q / (gap - t), linear = c * gap + p + q;
      const double root = sqrt(fabs(linear * linear - 4 * c * gap * p));
      t = linear > 0 ? 2 * p * gap / (linear + root) : (linear - root) / (2 * c);
      const bool trusted = low < t && t < high && (count < kQuickSteps || count % 2 == 0);
      if (!trusted) t = sqrt(low) * sqrt(high);
    }
    if (lanes.first() == 0) m.origin[j] = origin, m.offset[j] = sign * t;
  }

  Merges m;
};

// The z for which those roots are exact, which keeps the vectors orthogonal (Gu and Eisenstat).
struct SecularWeights {
  static constexpr char kName[] = "FindSecularWeights";

  template <typename Lanes>
  void operator()(Index i, Lanes lanes) const {
    if (i >= m.stop[i]) return;
    auto times = [](double x, double y) { return x * y; };
    auto distance = [&](Index j) { return m.Gap(m.origin[j], m.poles[i]) + m.offset[j]; };
    auto ratio = [&](Index j) { return Terms<1>{distance(j) / m.Gap(m.poles[j], m.poles[i])}; };
    const double product = Lanes::template Fold<1>(m.start[i], i, 1, times, ratio).of[0] *
                           distance(i) *
                           Lanes::template Fold<1>(i + 1, m.stop[i], 1, times, ratio).of[0];
    if (lanes.first() == 0) m.weights[i] = copysign(sqrt(fabs(product)), m.z[i]);
  }

  Merges m;
};

// An eigenvector's scale, and its entries in the first and last rows of the merged matrix.
struct SecularEnds {
  static constexpr char kName[] = "FindSecularEnds";

  template <typename Lanes>
  void operator()(Index j, Lanes lanes) const {
    if (j >= m.stop[j]) return;
    const double offset = m.offset[j];
    const Terms<4> sums = Sums<4>(lanes, m.start[j], m.stop[j], [&](Index i) {
      const double x = m.Entry(i, j, offset), y = m.poles[i] * x;
      return Terms<4>{x * x, y * y, x * m.ends[0][i], x * m.ends[1][i]};
    });
    if (lanes.first() != 0) return;
    const double norm = sqrt(sums.of[0]);
    m.scales[j] = offset / (m.kind == Vectors::kLeft ? sqrt(sums.of[1] + offset * offset) : norm);
    m.new_ends[0][j] = sums.of[2] / norm, m.new_ends[1][j] = sums.of[3] / norm;
  }

  Merges m;
};

// Rows of real numbers, in either precision. The kernels below take a stretch of one at a time.
struct RealRows {
  static constexpr Index kStretch = 1024;

  Index stretches() const { return (width + kStretch - 1) / kStretch; }

  // Calls f(the first row, a column) for each of the lane's columns in this stretch.
  template <typename Lanes, typename F>
  void ForColumns(Index stretch, Lanes lanes, F f) const {
    const Index start = stretch * kStretch,
                stop = width < start + kStretch ? width : start + kStretch;
    auto run = [&](auto* rows) {
      for (Index c = start + lanes.first(); c < stop; c += lanes.kCount) f(rows, c);
    };
    single ? run(static_cast<float*>(data)) : run(static_cast<double*>(data));
  }

  void* data;
  Index width, ld;
  bool single;
};

// Rows `top`, ... of the merges' eigenvectors, in `columns` of each merge or else in its first.
struct SecularEntries {
  static constexpr char kName[] = "FindSecularEntries";

  template <typename Lanes>
  void operator()(Index element, Lanes lanes) const {
    const Index row = element / out.stretches(), i = top + row, start = m.start[i],
                stop = m.stop[i];
    out.ForColumns(element % out.stretches(), lanes, [&](auto* x, Index c) {
      const Index j = start + (columns ? columns[c] : c);
      const bool kept = i < stop && j < stop;
      x[row * out.ld + c] = kept ? m.Wanted(i, m.Entry(i, j, m.scales[j]), m.scales[j]) : i == j;
    });
  }

  Merges m;
  Index top;
  const int* columns;
  RealRows out;
};

// Row i becomes row places[i] of the other matrix, unless that is negative.
struct MoveRows {
  static constexpr char kName[] = "MoveRealRows";

  template <typename Lanes>
  void operator()(Index element, Lanes lanes) const {
    const Index i = element / to.stretches(), place = places[i];
    if (place < 0) return;
    to.ForColumns(element % to.stretches(), lanes, [&](auto* x, Index c) {
      x[place * to.ld + c] = static_cast<decltype(x)>(from.data)[i * from.ld + c];
    });
  }

  RealRows from, to;
  const int* places;
};

// Gives pole i the weight of an equal pole j.
struct Rotation {
  template <typename T>
  void Turn(T& x, T& y, double way) const {
    const double old = x;
    x = c * old + way * s * y, y = c * y - way * s * old;
  }

  int i, j;
  double c, s;
};

// Undoes rotations. Those from chains[k] to chains[k + 1] share their i, and no others touch it.
struct RotateRows {
  static constexpr char kName[] = "RotateRealRows";

  template <typename Lanes>
  void operator()(Index element, Lanes lanes) const {
    const Index chain = element / rows.stretches();
    for (int k = chains[chain + 1] - 1; k >= chains[chain]; --k) {
      const Rotation r = rotations[k];
      rows.ForColumns(element % rows.stretches(), lanes, [&](auto* x, Index c) {
        r.Turn(x[r.i * rows.ld + c], x[r.j * rows.ld + c], -1);
      });
    }
  }

  RealRows rows;
  const Rotation* rotations;
  const int* chains;
};

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_SECULAR_H_
