#include "xla_ext/cuda/fused_product.h"

#include "xla_ext/cuda/fused.h"

namespace distlinalg {
namespace {

// In real numbers: the least that the kernel takes, and the most that is split at once.
constexpr int64_t kLeastSide = 512, kLeastDepth = 256, kLeastVolume = int64_t{1} << 32;
constexpr int64_t kMostSide = 16384, kMostDepth = 4096;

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

int64_t Tiles(const FusedFactor& f) { return f.outer_tiles() * f.inner_tiles(); }

// The length of each of the fewest equal pieces.
int64_t Piece(int64_t size, int64_t most) {
  const int64_t count = (size - 1) / most + 1, unit = FusedFactor::kSide;
  return std::min(size, ((size - 1) / (count * unit) + 1) * unit);
}

}  // namespace

bool FusedProduct(Stream& stream, const std::function<void*(size_t)>& workspace, double alpha,
                  Operand a, Operand b, double beta, Matrix c, Trapezoid part) {
  const int64_t reals = IsComplex(c.type) ? 2 : 1, m = c.rows, n = c.cols, k = a.cols();
  const bool large = std::min(reals * m, n) >= kLeastSide && reals * k >= kLeastDepth &&
                     double(reals * m) * n * (reals * k) >= kLeastVolume;
  if (IsDouble(c.type) || !large || !Stream::OnHopper()) return false;
  const int64_t height = Piece(m, kMostSide / reals), width = Piece(n, kMostSide),
                depth = Piece(k, kMostDepth / reals);
  constexpr int64_t kTile = FusedFactor::kMostPlanes * FusedFactor::kTileBytes;
  constexpr int64_t kCounters = (4 * kMostSide + 1) * sizeof(int);
  const int64_t left_bytes = kTile * Tiles(Describe(a.Block(0, height, 0, depth), true));
  const int64_t right_bytes = kTile * Tiles(Describe(b.Block(0, depth, 0, width), false));
  char* memory = static_cast<char*>(workspace(left_bytes + right_bytes + kCounters));
  int* counters = reinterpret_cast<int*>(memory + left_bytes + right_bytes);

  auto multiply = [&](Operand left, Operand right, float kept, Matrix target) {
    FusedGemm p{Describe(left, true),
                Describe(right, false),
                counters + 4 * kMostSide,
                static_cast<float>(alpha),
                kept,
                reinterpret_cast<float*>(target.data),
                reals * target.ld,
                part};
    p.left.planes = memory, p.right.planes = memory + left_bytes;
    p.left.exponents = counters, p.right.exponents = counters + 2 * kMostSide;
    stream.Fill(counters, 0, kCounters);
    for (FusedFactor* f : {&p.left, &p.right}) {
      void* arguments[] = {f, &p.wide};
      stream.LaunchPacked("FindExponents", Tiles(*f), FusedFactor::kThreads, arguments,
                          Kernels::kHopper);
      stream.LaunchPacked("CheckRange", f->outer_tiles(), FusedFactor::kSide, arguments,
                          Kernels::kHopper);
    }
    for (FusedFactor* f : {&p.left, &p.right}) {
      void* arguments[] = {f, &p.wide};
      stream.LaunchPacked("SplitInPlanes", Tiles(*f), FusedFactor::kThreads, arguments,
                          Kernels::kHopper);
    }
    void* argument = &p;
    stream.LaunchPacked("MultiplyPlanes",
                        Stream::Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                        FusedGemm::kThreads, &argument, Kernels::kHopper, FusedGemm::kSharedBytes);
  };
  for (int64_t j = 0; j < n; j += width) {
    for (int64_t i = 0; i < m; i += height) {
      const int64_t rows = std::min(height, m - i), cols = std::min(width, n - j);
      part.rows.offset = i, part.cols.offset = j;
      for (int64_t l = 0; l < k && part.Meets(0, rows - 1, 0, cols - 1); l += depth) {
        const int64_t terms = std::min(depth, k - l);
        multiply(a.Block(i, rows, l, terms), b.Block(l, terms, j, cols), l == 0 ? beta : 1,
                 c.Block(i, rows, j, cols));
      }
    }
  }
  return true;
}

}  // namespace distlinalg
