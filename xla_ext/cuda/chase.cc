// Launches the kernels of chase.cuh.
#include "xla_ext/common/eigensolver.h"
#include "xla_ext/cuda/stream.h"

namespace distlinalg {
namespace {

constexpr int kChasers = 256, kThreads = 2 * kWidestBand;  // threads in a block
constexpr int64_t kMostBlocks = 1024, kWavesAtOnce = 32;

}  // namespace

void ChaseBulges(Backend& backend, Type type, const Chase& chase) {
  const int64_t n = chase.n, b = chase.b, entries = (n + 2 * b) * chase.WorkHeight();
  void *work = backend.Allocate(entries * SizeOf(type)),
       *progress = backend.Allocate((n + 1) * sizeof(int));
  backend.Zero(progress, (n + 1) * sizeof(int));
  backend.Launch(Typed("SpreadBand", type), entries / kThreads + 1, kThreads, chase, work);
  backend.Launch(Typed("ChaseBulges", type), std::min(n / (2 * b) + 2, kMostBlocks), kChasers,
                 chase, work, progress);
}

// Each group of b sweeps has a square block for each pair of neighbouring tiles of b rows, and goes
// down X two tiles behind the later group. So a wave of blocks is one batch of products on
// consecutive rows. A product cannot be in place: one wave writes to a window, and the next back.
void ApplySweeps(Backend& backend, const Sweeps& sweeps, Matrix x) {
  const int64_t n = sweeps.n, b = sweeps.b, groups = sweeps.count / b;
  const int64_t tiles = (n - 2 + b) / b, start = sweeps.first / b - (groups - 1);
  const Matrix blocks = backend.AllocateMatrix(x.type, 2 * b, 2 * b * groups * kWavesAtOnce);
  const Matrix window = backend.AllocateMatrix(x.type, x.rows, (2 * groups + 1) * b);

  struct Span {
    int64_t top, end;  // rows of X
  };
  // In this wave, group g has the tiles from start + wave + 2 g on.
  auto span = [&](int64_t wave) {
    const int64_t first = std::max<int64_t>(0, groups - 1 - wave), base = start + wave;
    const int64_t stop = std::clamp((tiles - base + 1) / 2, first, groups);
    auto row = [&](int64_t g) { return std::min(n, 1 + (base + 2 * g) * b); };
    return Span{row(first), row(stop)};
  };
  for (int64_t pair = 0; start + pair < tiles; pair += 2) {
    if (pair % kWavesAtOnce == 0) {
      backend.Launch(Typed("MultiplyReflectors", x.type), groups * kWavesAtOnce, kThreads, sweeps,
                     static_cast<int>(start + pair), blocks.data);
    }
    const int64_t origin = 1 + (start + pair) * b;  // the row of X that the window begins with
    auto rows = [&](bool of_x, int64_t top, int64_t count) {
      return of_x ? x.Block(0, x.rows, top, count) : window.Block(0, x.rows, top - origin, count);
    };
    for (const int64_t wave : {pair, pair + 1}) {
      const bool from_x = wave == pair;
      const auto [top, end] = span(wave);
      const int64_t whole = (end - top) / (2 * b), rest = (end - top) % (2 * b);
      auto multiply = [&](int64_t count, int64_t row, int64_t order) {
        if (count == 0 || order == 0) return;
        const int64_t g = ((row - 1) / b - start - wave) / 2;
        const Matrix q = blocks.Block(0, order, (wave % kWavesAtOnce * groups + g) * 2 * b, order);
        backend.Products(count, rows(from_x, row, order), {q, true}, rows(!from_x, row, order));
      };
      multiply(whole, top, 2 * b), multiply(1, end - rest, rest);
      // The other wave's rows that this one lacks are only copied.
      const Span other = span(from_x ? pair + 1 : pair);
      for (const Span part :
           {Span{other.top, std::min(other.end, top)}, Span{std::max(other.top, end), other.end}}) {
        if (part.top >= part.end) continue;
        backend.Assign({rows(from_x, part.top, part.end - part.top), false},
                       rows(!from_x, part.top, part.end - part.top));
      }
    }
  }
}

}  // namespace distlinalg
