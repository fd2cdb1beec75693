#include "xla_ext/common/divide_and_conquer.h"

#include <cmath>
#include <future>
#include <utility>

namespace distlinalg {
namespace {

constexpr int kLargestLeaf = 25;
// A GPU waits while the host solves the leaves.
constexpr int64_t kMostThreads = 8, kLeavesToThread = 32;
// Merges' matrices are formed this many rows at a time, and parts up to this order are multiplied
// out before they meet the vectors. Each is fewer if the vectors are few.
constexpr int64_t kStrip = 1024, kShortestStrip = 128, kLargestBlock = 512;
// Poles are multiples of this, in units of rho, so that nothing made of their gaps underflows.
constexpr double kGrain = kEps * kEps;

// A Matrix has these rows as its columns.
RealRows Rows(const Matrix& x) { return {x.data, x.rows, x.ld, !IsDouble(x.type)}; }

}  // namespace

// A level's merges as the host prepares them.
struct Tree::Deflation {
  Deflation(Vectors kind, int64_t n)
      : rows(Merges::kRows * n),
        z(n),
        rhos(n),
        spans(2 * n),
        places(n),
        m(kind, rows.data(), spans.data(), n) {}

  Reals rows, z, rhos;
  Ints spans, places, chains;
  std::vector<Rotation> rotations;
  const Merges m;
};

Tree::Tree(Backend& backend, Vectors kind, const Reals& d, const Reals& e)
    : backend_(backend), kind_(kind), d_(d), e_(e), n_(d.size()) {
  // The QR iteration keeps small values accurate. If it fails, the leaves are single entries.
  if (!SolveLeaves(kLargestLeaf)) SolveLeaves(1);
  for (int l = depth() - 1; l >= 0; --l) Merge(l);
}

bool Tree::SolveLeaves(int largest) {
  while (Widest(depth()) > largest) levels_.emplace_back();
  values_ = d_, ends_ = {Reals(n_), Reals(n_)}, leaves_.assign(n_ * Widest(depth()), 0);
  Reals e = e_;
  const CondensedLapack& lapack = Loaded<CondensedLapack>();
  const int64_t parts = int64_t{1} << depth();
  const int64_t share = std::max(kLeavesToThread, parts / kMostThreads);
  auto solve = [&](int64_t first) {
    for (int64_t part = first; part < std::min(first + share, parts); ++part) {
      const int start = Start(depth(), part), stop = Start(depth(), part + 1);
      if (start < stop && !SolveLeaf(lapack, start, stop, e)) return false;
    }
    return true;
  };
  std::vector<std::future<bool>> others;
  for (int64_t first = share; first < parts; first += share) {
    others.push_back(std::async(std::launch::async, solve, first));
  }
  bool solved = solve(0);
  for (auto& other : others) solved &= other.get();
  return solved;
}

bool Tree::SolveLeaf(const CondensedLapack& lapack, int start, int stop, Reals& e) {
  const int m = stop - start, cut = stop < n_, rows = m - cut, none = 0;
  Reals work(4 * m), u(m * m), vt(m * m);
  int info;
  if (kind_ == Vectors::kEigen) {
    // T = the leaves + the sum over the cuts of |e| u u^T, with u = (..., 1, sign(e), ...).
    if (start > 0) values_[start] -= std::abs(e_[start - 1]);
    if (cut) values_[stop - 1] -= std::abs(e_[stop - 1]);
    lapack.steqr("I", &m, &values_[start], &e[start], u.data(), &m, work.data(), &info);
  } else {
    for (int i = 0; i < m; ++i) u[i * m + i] = vt[i * m + i] = 1;
    lapack.lasdq("U", &cut, &rows, &m, &rows, &none, &values_[start], &e[start], vt.data(), &m,
                 u.data(), &m, u.data(), &m, work.data(), &info);
    if (cut) values_[stop - 1] = 0;
  }
  for (int j = 0; j < m; ++j) {
    auto right = [&](int i) { return kind_ == Vectors::kEigen ? u[j * m + i] : vt[i * m + j]; };
    ends_[0][start + j] = right(0), ends_[1][start + j] = right(m - 1);
    for (int i = 0; i < m; ++i) {
      leaves_[(start + i) * Widest(depth()) + j] =
          kind_ == Vectors::kLeft ? u[j * m + i] : right(i);
    }
  }
  return info == 0;
}

// Lays out one merge, and returns the end of its poles that do not deflate.
int Tree::Deflate(int start, int half, int stop, Deflation& found) {
  auto& [_, z, rhos, spans, places, chains, rotations, m] = found;
  const bool singular = kind_ != Vectors::kEigen, joined = start < half && half < stop;
  const double e = joined ? e_[half - 1] : 0, d = joined && singular ? d_[half - 1] : 0;
  const double rho = std::hypot(d, e);
  for (int i = start; i < stop; ++i) {
    const double end = joined ? std::exchange(ends_[i < half][i], 0) : 0;
    z[i] = rho == 0 ? 0 : end * (i >= half ? e / rho : singular ? d / rho : 1), rhos[i] = rho;
  }
  auto rotate = [&](int lead, int i, bool recorded) {
    const double norm = std::hypot(z[lead], z[i]);
    const Rotation rotation{lead, i, z[lead] / norm, z[i] / norm};
    for (Reals& end : ends_) rotation.Turn(end[lead], end[i], 1);
    z[lead] = norm;
    if (!recorded) return;
    if (rotations.empty() || rotations.back().i != lead) chains.push_back(rotations.size());
    rotations.push_back(rotation);
  };

  // Of the halves' null vectors, one stays null, and the other is the first pole.
  const bool null = singular && start < stop && stop < n_;
  const int zero = singular && rho > 0 ? half - 1 : -1;
  int next = start, last = stop;
  if (null) places[--last] = stop - 1;
  if (zero >= 0) {
    if (null && std::abs(z[stop - 1]) > kGrain) rotate(zero, stop - 1, kind_ == Vectors::kRight);
    z[zero] = std::copysign(std::max(std::abs(z[zero]), kGrain), z[zero]);
    m.poles[next] = 0, places[next++] = zero;
  }
  Ints coupled;
  for (int i = start; i < stop - null; ++i) {
    // A pole deflates by its own size or rho's, never by another pole's.
    const bool counts =
        rho > 0 && std::abs(z[i]) > kEps * std::max(std::abs(values_[i]) / rho, 1.0);
    if (i != zero) counts ? coupled.push_back(i) : void(places[--last] = i);
  }
  std::ranges::stable_sort(coupled, {}, [&](int i) { return values_[i]; });
  for (int i : coupled) {
    const double grains = std::rint(values_[i] / rho / kGrain);
    const double pole = (singular ? std::max(grains, 1.0) : grains) * kGrain;
    if (next == start || pole != m.poles[next - 1]) {
      m.poles[next] = pole, places[next++] = i;
    } else {
      rotate(places[next - 1], i, true), places[--last] = i;
    }
  }
  for (int i = start; i < stop; ++i) {
    spans[i] = start, spans[n_ + i] = next, m.z[i] = z[places[i]];
    for (int side : {0, 1}) m.ends[side][i] = ends_[side][places[i]];
  }
  return next;
}

void Tree::Merge(int l) {
  Level& level = levels_[l];
  Deflation found(kind_, n_);
  const Merges& m = found.m;
  for (int64_t part = 0; part < int64_t{1} << l; ++part) {
    const int start = Start(l, part), half = Start(l + 1, 2 * part + 1);
    level.kept.push_back(Deflate(start, half, Start(l, part + 1), found) - start);
  }
  Ints deflated(n_);
  for (int i = 0; i < n_; ++i) deflated[i] = i < m.stop[i] ? -1 : i;
  level.chain_count = found.chains.size(), found.chains.push_back(found.rotations.size());
  level.places = backend_.Upload(found.places), level.deflated = backend_.Upload(deflated);
  level.rotations = backend_.Upload(found.rotations), level.chains = backend_.Upload(found.chains);
  level.merges = Merges(kind_, backend_.Upload(found.rows), backend_.Upload(found.spans), n_);
  backend_.Map(n_, SecularRoots{level.merges});
  backend_.Map(n_, SecularWeights{level.merges});
  backend_.Map(n_, SecularEnds{level.merges});
  backend_.CopyToHost(m.origin, level.merges.origin,
                      (Merges::kRows - Merges::kFirstResult) * n_ * sizeof(double));
  const Reals old = values_;
  for (int64_t i = 0; i < n_; ++i) {
    const bool kept = deflated[i] < 0;
    const double root = kind_ == Vectors::kEigen ? m.origin[i] + m.offset[i]
                                                 : sqrt(m.origin[i] * m.origin[i] + m.offset[i]);
    values_[i] = kept ? found.rhos[i] * root : old[found.places[i]];
    for (int side : {0, 1}) ends_[side][i] = (kept ? m.new_ends : m.ends)[side][i];
  }
}

void Tree::Columns(const Ints& columns, Matrix x, Matrix y) const {
  void* leaves = IsDouble(x.type)
                     ? static_cast<void*>(backend_.Upload(leaves_))
                     : backend_.Upload(std::vector<float>(leaves_.begin(), leaves_.end()));
  Matrix blocks{x.type, static_cast<char*>(leaves), Widest(depth()), n_, Widest(depth())};
  if (depth() == 0) {
    for (size_t c = 0; c < columns.size(); ++c) {
      backend_.Assign({blocks.Block(columns[c], 1, 0, n_), false}, x.Block(c, 1, 0, n_));
    }
    return;
  }
  const int64_t height = std::clamp(x.rows / 4, kShortestStrip, kStrip);
  const Matrix strip = backend_.AllocateMatrix(x.type, Widest(1), std::min(height, n_));
  int bottom = depth();
  while (bottom > 1 && Widest(bottom - 1) <= std::min(kLargestBlock, x.rows / 4)) --bottom;
  if (bottom < depth()) {
    const Matrix larger = backend_.AllocateMatrix(x.type, Widest(bottom), n_);
    Multiply(bottom, nullptr, depth(), blocks, strip, larger, y.Block(0, larger.rows, 0, n_));
    blocks = larger;
  }
  Multiply(0, backend_.Upload(columns), bottom, blocks, strip, x, y);
}

// x = these columns, or else all, of the vectors of level `top`'s parts, one above the
// other. `blocks` is the same for level `bottom`.
void Tree::Multiply(int top, const int* columns, int bottom, Matrix blocks, Matrix strip, Matrix x,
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
        if (first < last) product(start, entries.Block(0, kept, first - row, last - first), first);
        if (Start(l, part + 1) > end) break;
      }
    }
    if (l > top) backend_.Map(n_ * stretches, MoveRows{Rows(x), Rows(y), level.deflated});
    backend_.Map(n_ * stretches, MoveRows{Rows(y), Rows(x), level.places});
    backend_.Map(level.chain_count * stretches, RotateRows{Rows(x), level.rotations, level.chains});
  }
  // Neighboring parts of one size are a batch.
  for (int64_t part = 0, end = 0; part < int64_t{1} << bottom; part = end) {
    const int64_t start = Start(bottom, part), size = Start(bottom, part + 1) - start;
    while (end < int64_t{1} << bottom && Start(bottom, end + 1) - Start(bottom, end) == size) ++end;
    if (size == 0) continue;
    backend_.Products(end - part, x.Block(0, x.rows, start, size),
                      {blocks.Block(0, size, start, size), false}, y.Block(0, x.rows, start, size));
  }
  backend_.Assign({y, false}, x);
}

}  // namespace distlinalg
