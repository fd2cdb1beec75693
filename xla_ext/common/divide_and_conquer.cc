#include "xla_ext/common/divide_and_conquer.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "xla_ext/common/secular.h"

namespace distlinalg {
namespace {

using Reals = std::vector<double>;
using Ints = std::vector<int>;

constexpr int kLargestLeaf = 25;
// Merges' matrices are formed this many rows at a time, and parts up to this order are multiplied
// out before they meet the vectors. Each is fewer if the vectors are few.
constexpr int64_t kStrip = 1024, kShortestStrip = 128, kLargestBlock = 512;

template <typename T>
T* Upload(Backend& backend, const std::vector<T>& host) {
  void* copy = backend.Allocate(host.size() * sizeof(T));
  if (!host.empty()) backend.CopyFromHost(copy, host.data(), host.size() * sizeof(T));
  return static_cast<T*>(copy);
}

// A Matrix has these rows as its columns.
RealRows Rows(const Matrix& x) { return {x.data, x.rows, x.ld, !IsDouble(x.type)}; }

Matrix Workspace(Backend& backend, Type type, int64_t width, int64_t height) {
  return {type, static_cast<char*>(backend.Allocate(width * height * SizeOf(type))), width, height,
          width};
}

// One level of merges, which takes the eigenvectors of 2 k parts to those of k.
struct Level {
  Merges merges{nullptr, nullptr, 0};
  Ints kept;  // for each part, how many poles do not deflate
  // For each pole: its number among the halves' eigenvectors, and its own if it deflates, else -1.
  const int *places, *deflated;
  const Rotation* rotations;
  const int* chains;
  int64_t chain_count;
};

// The eigenvectors as a product. Level l has 2^l parts.
class Tree {
 public:
  Tree(Backend& backend, const Reals& diagonal, const Reals& e)
      : backend_(backend), n_(diagonal.size()) {
    // The QR iteration keeps small values accurate. If it fails, the leaves are single entries.
    if (!SolveLeaves(diagonal, e, kLargestLeaf)) SolveLeaves(diagonal, e, 1);
    for (int l = depth() - 1; l >= 0; --l) Merge(l, e);
  }

  // In the order of the product's columns.
  const Reals& values() const { return d_; }

  // x = these columns of the product. y is like x.
  template <typename Real>
  void Vectors(const Ints& columns, Matrix x, Matrix y) const {
    const std::vector<Real> rounded(leaves_.begin(), leaves_.end());
    Matrix blocks{x.type, reinterpret_cast<char*>(Upload(backend_, rounded)), Widest(depth()), n_,
                  Widest(depth())};
    if (depth() == 0) {
      for (size_t c = 0; c < columns.size(); ++c) {
        backend_.Assign({blocks.Block(columns[c], 1, 0, n_), false}, x.Block(c, 1, 0, n_));
      }
      return;
    }
    const int64_t height = std::clamp(x.rows / 4, kShortestStrip, kStrip);
    const Matrix strip = Workspace(backend_, x.type, Widest(1), std::min(height, n_));
    int bottom = depth();
    while (bottom > 1 && Widest(bottom - 1) <= std::min(kLargestBlock, x.rows / 4)) --bottom;
    if (bottom < depth()) {
      const Matrix larger = Workspace(backend_, x.type, Widest(bottom), n_);
      Multiply(bottom, nullptr, depth(), blocks, strip, larger, y.Block(0, larger.rows, 0, n_));
      blocks = larger;
    }
    Multiply(0, Upload(backend_, columns), bottom, blocks, strip, x, y);
  }

 private:
  int depth() const { return levels_.size(); }
  int64_t Start(int l, int64_t part) const { return part * n_ >> l; }
  int64_t Widest(int l) const { return ((n_ - 1) >> l) + 1; }

  bool SolveLeaves(const Reals& diagonal, const Reals& e, int largest) {
    while (Widest(depth()) > largest) levels_.emplace_back();
    const int64_t width = Widest(depth()), parts = int64_t{1} << depth();
    d_ = diagonal, ends_ = {Reals(n_), Reals(n_)}, leaves_.assign(n_ * width, 0);
    Reals below = e, work(2 * width), q(width * width);
    for (int64_t part = 0; part < parts; ++part) {
      const int start = Start(depth(), part), stop = Start(depth(), part + 1), m = stop - start;
      if (m == 0) continue;
      // T = the leaves + the sum over the cuts of |e| u u^T, with u = (..., 1, sign(e), ...).
      if (start > 0) d_[start] -= std::abs(e[start - 1]);
      if (stop < n_) d_[stop - 1] -= std::abs(e[stop - 1]);
      int info;
      Loaded<LeafSolver>().steqr("I", &m, &d_[start], &below[start], q.data(), &m, work.data(),
                                 &info);
      if (info != 0) return false;
      for (int j = 0; j < m; ++j) {
        ends_[0][start + j] = q[j * m], ends_[1][start + j] = q[j * m + m - 1];
        for (int i = 0; i < m; ++i) leaves_[(start + i) * width + j] = q[j * m + i];
      }
    }
    return true;
  }

  void Merge(int l, const Reals& e) {
    Level& level = levels_[l];
    Reals rows(Merges::kRows * n_), z(n_), rhos(n_);
    Ints spans(2 * n_), places(n_), deflated(n_), chains;
    std::vector<Rotation> rotations;
    const Merges m(rows.data(), spans.data(), n_);
    for (int64_t part = 0; part < int64_t{1} << l; ++part) {
      const int start = Start(l, part), half = Start(l + 1, 2 * part + 1),
                stop = Start(l, part + 1);
      const double cut = start < half && half < stop ? e[half - 1] : 0, rho = std::abs(cut);
      Ints coupled;
      int next = start, last = stop;
      for (int i = start; i < stop; ++i) {
        if (start < half && half < stop) z[i] = std::exchange(ends_[i < half][i], 0);
        if (i >= half && cut < 0) z[i] = -z[i];
        // A pole deflates by its own size or rho's, never by another pole's.
        const bool counts = rho > 0 && std::abs(z[i]) > kEps * std::max(std::abs(d_[i]) / rho, 1.0);
        counts ? coupled.push_back(i) : void(places[--last] = i);
      }
      std::ranges::stable_sort(coupled, {}, [&](int i) { return d_[i]; });
      for (int i : coupled) {
        // In units of rho and multiples of eps^2, so that nothing made of their gaps underflows.
        const double pole = std::rint(d_[i] / rho / (kEps * kEps)) * (kEps * kEps);
        if (next == start || pole != m.poles[next - 1]) {
          m.poles[next] = pole, m.z[next] = z[i], places[next++] = i;
          continue;
        }
        const int lead = places[next - 1];
        const double weight = m.z[next - 1], norm = std::sqrt(weight * weight + z[i] * z[i]);
        if (rotations.empty() || rotations.back().i != lead) chains.push_back(rotations.size());
        rotations.push_back({lead, i, weight / norm, z[i] / norm});
        for (Reals& end : ends_) rotations.back().Turn(end[lead], end[i], 1);
        m.z[next - 1] = norm, places[--last] = i;
      }
      level.kept.push_back(next - start);
      for (int i = start; i < stop; ++i) {
        spans[i] = start, spans[n_ + i] = next, deflated[i] = i < next ? -1 : i, rhos[i] = rho;
        for (int side : {0, 1}) m.ends[side][i] = ends_[side][places[i]];
      }
    }
    level.chain_count = chains.size(), chains.push_back(rotations.size());
    level.places = Upload(backend_, places), level.deflated = Upload(backend_, deflated);
    level.rotations = Upload(backend_, rotations), level.chains = Upload(backend_, chains);
    level.merges = Merges(Upload(backend_, rows), Upload(backend_, spans), n_);
    backend_.Map(n_, SecularRoots{level.merges});
    backend_.Map(n_, SecularWeights{level.merges});
    backend_.Map(n_, SecularEnds{level.merges});
    backend_.CopyToHost(m.origin, level.merges.origin,
                        (Merges::kRows - Merges::kFirstResult) * n_ * sizeof(double));
    const Reals old = d_;
    for (int64_t i = 0; i < n_; ++i) {
      const bool kept = deflated[i] < 0;
      d_[i] = kept ? rhos[i] * (m.origin[i] + m.offset[i]) : old[places[i]];
      for (int side : {0, 1}) ends_[side][i] = (kept ? m.new_ends : m.ends)[side][i];
    }
  }

  // x = these columns, or else all, of the eigenvectors of level `top`'s parts, one above the
  // other. `blocks` is the same for level `bottom`.
  void Multiply(int top, const int* columns, int bottom, Matrix blocks, Matrix strip, Matrix x,
                Matrix y) const {
    const int64_t stretches = Rows(x).stretches();
    // Some rows of y, from rows of a part's matrix and all that part's rows of x
    auto product = [&](int64_t start, Matrix factor, int64_t row) {
      if (factor.empty()) return;
      backend_.Gemm(1, {x.Block(0, x.rows, start, factor.rows), false}, {factor, false}, 0,
                    y.Block(0, x.rows, row, factor.cols));
    };
    backend_.Map(n_ * stretches, SecularEntries{levels_[top].merges, 0, columns, Rows(y)});
    for (int l = top; l < bottom; ++l) {
      const Level& level = levels_[l];
      for (int64_t row = 0, part = 0; l > top && row < n_; row += strip.cols) {
        const int64_t end = std::min(row + strip.cols, n_);
        const Matrix entries = strip.Block(0, std::ranges::max(level.kept), 0, end - row);
        backend_.Map(entries.cols * Rows(entries).stretches(),
                     SecularEntries{level.merges, row, nullptr, Rows(entries)});
        for (; Start(l, part) < end; ++part) {
          const int64_t start = Start(l, part), kept = level.kept[part];
          const int64_t first = std::max(start, row), last = std::min(start + kept, end);
          if (first < last)
            product(start, entries.Block(0, kept, first - row, last - first), first);
          if (Start(l, part + 1) > end) break;
        }
      }
      if (l > top) backend_.Map(n_ * stretches, MoveRows{Rows(x), Rows(y), level.deflated});
      backend_.Map(n_ * stretches, MoveRows{Rows(y), Rows(x), level.places});
      backend_.Map(level.chain_count * stretches,
                   RotateRows{Rows(x), level.rotations, level.chains});
    }
    for (int64_t part = 0; part < int64_t{1} << bottom; ++part) {
      const int64_t start = Start(bottom, part), size = Start(bottom, part + 1) - start;
      product(start, blocks.Block(0, size, start, size), start);
    }
    backend_.Assign({y, false}, x);
  }

  Backend& backend_;
  const int64_t n_;
  Reals d_, leaves_;
  std::array<Reals, 2> ends_;  // the first and last rows of each part's eigenvectors
  std::vector<Level> levels_;
};

bool Finite(const Reals& x) {
  return std::ranges::all_of(x, [](double y) { return std::isfinite(y); });
}

template <typename Real>
void StedcAs(Backend& backend, Matrix diagonals, int64_t first, void* values, Matrix x, Matrix y) {
  const int64_t n = diagonals.rows;
  std::vector<Real> given(2 * n), sorted(n, NAN);
  backend.CopyToHost(given.data(), diagonals.data, diagonals.bytes());
  const Reals d(given.begin(), given.begin() + n), e(given.begin() + n, given.end());
  int64_t found = 0;
  if (Finite(d) && Finite(e)) {
    if (const Tree tree(backend, d, e); Finite(tree.values())) {
      Ints order(n);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](int i) { return tree.values()[i]; });
      for (int64_t i = 0; i < n; ++i) sorted[i] = tree.values()[order[i]];
      found = std::clamp<int64_t>(n - first, 0, x.rows);
      if (found < x.rows) backend.Zero(x.data, x.bytes());
      if (found > 0) {
        tree.Vectors<Real>(Ints(order.begin() + first, order.begin() + first + found),
                           x.Block(0, found, 0, n), y.Block(0, found, 0, n));
      }
    }
  }
  if (found == 0 && !x.empty()) backend.Zero(x.data, x.bytes());
  backend.CopyFromHost(values, sorted.data(), n * sizeof(Real));
}

}  // namespace

void Stedc(Backend& backend, ffi::AnyBuffer diagonals, ffi::BufferR0<ffi::S32> first,
           ffi::Result<ffi::AnyBuffer> values, ffi::Result<ffi::AnyBuffer> vectors,
           ffi::Result<ffi::AnyBuffer> scratch) {
  const Matrix t = Single(diagonals), x = Single(*vectors), y = Single(*scratch);
  int32_t number;
  backend.CopyToHost(&number, first.typed_data(), sizeof(number));
  Require(!IsComplex(t.type) && x.type == t.type && y.type == t.type && TypeOf(*values) == t.type,
          "stedc takes one real type");
  Require(t.rows > 0 && t.rows <= INT32_MAX && t.cols == 2 && x.cols == t.rows &&
              static_cast<int64_t>(values->element_count()) == t.rows && y.rows == x.rows &&
              y.cols == x.cols && number >= 0,
          "the operands of stedc do not fit its order");
  (IsDouble(t.type) ? StedcAs<double> : StedcAs<float>)(backend, t, number, values->untyped_data(),
                                                        x, y);
}

}  // namespace distlinalg
