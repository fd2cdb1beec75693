#include "xla_ext/cuda/fused_product.h"

#include <cmath>

#include "xla_ext/cuda/fused.h"

namespace distlinalg {
namespace {

// In real numbers: the most of a factor that is split at once.
constexpr int64_t kMostEntries = 1 << 26, kMostLines = 1 << 16;

FusedFactor Describe(const Operand& x, bool left) {
  const int reals = IsComplex(x.stored.type) ? 2 : 1;
  const int64_t down = reals, across = reals * x.stored.ld;
  const bool outer_first = left != x.adjoint;
  return {.data = reinterpret_cast<const float*>(x.stored.data),
          .outer_stride = outer_first ? down : across,
          .inner_stride = outer_first ? across : down,
          .outer = static_cast<int>(left ? reals * x.rows() : x.cols()),
          .inner = static_cast<int>(reals * (left ? x.cols() : x.rows())),
          .form = reals == 1 ? FusedFactor::kReal
                  : left     ? FusedFactor::kComplexLeft
                             : FusedFactor::kComplexRight,
          .conjugate = x.adjoint};
}

// The length of each of the fewest equal pieces.
int64_t Piece(int64_t size, int64_t most) {
  const int64_t count = (size - 1) / most + 1, unit = FusedFactor::kSide;
  return std::min(size, ((size - 1) / (count * unit) + 1) * unit);
}

// By times in microseconds on an H200, for a product of real matrices.
bool Pays(double m, double n, double k, int processors) {
  constexpr double kLaunches = 22, kTile = 3, kStep = 0.9, kSplitRate = 3e5, kNativeRate = 2.3e7;
  const double tiles = std::ceil(m / FusedFactor::kSide) * std::ceil(n / FusedFactor::kSide);
  const double each = kTile + kStep * std::ceil(k / FusedFactor::kDepth);
  return kLaunches + (m + n) * k / kSplitRate + std::ceil(tiles / processors) * each <
         m * n * k / kNativeRate;
}

int64_t PlanesBytes(const FusedFactor& f) {
  return int64_t{FusedFactor::kMostPlanes} * FusedFactor::kTileBytes * f.tiles();
}

// Gives the factors and the state their places, and returns the end of those that start as zeros.
char* Place(FusedGemm& p, bool mirrored, char* planes, char* counters) {
  auto take = [&]<typename T>(T*& field, int count) {
    field = reinterpret_cast<T*>(counters), counters += count * sizeof(T);
  };
  take(p.state, 1);
  for (FusedFactor& f : p.factors) {
    f.planes = planes, planes += PlanesBytes(f);
    take(f.strays, 1), take(f.lines, f.outer_tiles());
  }
  if (mirrored) p.factors[1] = p.factors[0];
  return counters;
}

void Launch(Stream& stream, FusedGemm p, int processors) {
  int side = 0;
  void* arguments[] = {&p, &side};
  auto launch = [&](const char* kernel, int64_t blocks, int threads = FusedFactor::kThreads,
                    int bytes = 0) {
    stream.LaunchPacked(kernel, blocks, threads, arguments, Kernels::kHopper, bytes);
  };
  launch("FindExponents", p.tiles());
  launch("SplitInHalfPlanes", p.tiles());
  if (p.strict) launch("SplitInWidePlanes", std::min(p.tiles(), 4 * processors));
  launch("MultiplyPlanes", processors, FusedGemm::kThreads, FusedGemm::kSharedBytes);
  for (; p.strict && side < 2; ++side)
    launch("AddStrays", (p.factors[1 - side].outer - 1) / FusedFactor::kThreads + 1);
}

}  // namespace

bool FusedProduct(Stream& stream, const std::function<void*(size_t)>& workspace, double alpha,
                  Operand a, Operand b, double beta, Matrix c, Trapezoid part, bool strict) {
  if (IsDouble(c.type) || !Stream::OnHopper()) return false;
  const int64_t reals = IsComplex(c.type) ? 2 : 1, m = c.rows, n = c.cols, k = a.cols();
  const int processors = Stream::Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  if (!Pays(reals * m, n, reals * k, processors)) return false;
  const int64_t depth = Piece(k, FusedFactor::kMostInner / reals);
  const int64_t lines = std::min(kMostLines, kMostEntries / (reals * depth));
  const int64_t height = Piece(m, lines / reals), width = Piece(n, lines);
  const FusedFactor largest[] = {Describe(a.Block(0, height, 0, depth), true),
                                 Describe(b.Block(0, depth, 0, width), false)};
  const int64_t bytes = PlanesBytes(largest[0]) + PlanesBytes(largest[1]);
  char* planes = static_cast<char*>(workspace(
      bytes + sizeof(FusedGemm::State) + 2 * sizeof(FusedFactor::Strays) +
      (largest[0].outer_tiles() + largest[1].outer_tiles()) * sizeof(FusedFactor::Lines)));
  for (int64_t j = 0; j < n; j += width) {
    for (int64_t i = 0; i < m; i += height) {
      const int64_t rows = std::min(height, m - i), cols = std::min(width, n - j);
      part.rows.offset = i, part.cols.offset = j;
      for (int64_t l = 0; l < k && part.Meets(0, rows - 1, 0, cols - 1); l += depth) {
        const int64_t terms = std::min(depth, k - l);
        const Operand left = a.Block(i, rows, l, terms), right = b.Block(l, terms, j, cols);
        FusedGemm p{.factors = {Describe(left, true), Describe(right, false)},
                    .strict = strict,
                    .alpha = static_cast<float>(alpha),
                    .beta = static_cast<float>(l == 0 ? beta : 1),
                    .c = reinterpret_cast<float*>(c.Block(i, rows, j, cols).data),
                    .ld = reals * c.ld,
                    .part = part};
        const bool mirrored = reals == 1 && left.stored == right.stored && a.adjoint != b.adjoint;
        char* counters = planes + bytes;
        stream.Fill(counters, 0, Place(p, mirrored, planes, counters) - counters);
        Launch(stream, p, processors);
      }
    }
  }
  return true;
}

}  // namespace distlinalg
