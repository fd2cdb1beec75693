#include "xla_ext/cuda/factor_panel.h"

#include <bit>

#include "xla_ext/common/symbols.h"
#include "xla_ext/cuda/panel.h"

namespace distlinalg {
namespace {

constexpr int64_t kStaticMemory = 2048;  // bytes of shared memory that the LU kernel declares
constexpr int64_t kShortestShare = 256, kNarrowestCluster = 16;

int64_t MostBlocks() {
  return std::min(Panel::kMostBlocks, Stream::Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
}

void* Board(Backend& backend, int blocks, Type type) {
  const size_t bytes = Panel::BoardBytes(blocks, SizeOf(type));
  void* board = backend.Allocate(bytes);
  backend.Zero(board, bytes);
  return board;
}

std::string ClusterKernel(Type type, int thread_rows) {
  return Typed("FactorLuInCluster", type) + std::to_string(thread_rows);
}

// The fewest rows to a thread with which one cluster holds a panel, or 0. Fewer are faster.
int ThreadRows(const Matrix& a) {
  if (!Stream::OnHopper()) return 0;
  for (int rows = 1; LuPanel::ClusterWidth(SizeOf(a.type), rows) >= kNarrowestCluster; rows *= 2) {
    const int most = Stream::LargestCluster(ClusterKernel(a.type, rows), LuPanel::kClusterThreads);
    if (a.rows <= most * LuPanel::kClusterThreads * rows) return rows;
  }
  return 0;
}

}  // namespace

bool PanelQr(Backend& backend, Stream& stream, Matrix a, void* tau) {
  constexpr int64_t kWidth = QrPanel::kWidest;
  const int64_t size = SizeOf(a.type), further = std::max<int64_t>(a.cols - kWidth, 0);
  auto blocks = [&](int64_t rows) { return (rows - 1) / QrPanel::BlockRows(size) + 1; };
  if (blocks(a.rows) > MostBlocks()) return false;
  void* board = Board(backend, blocks(a.rows), a.type);
  const Matrix triangle = backend.AllocateMatrix(a.type, kWidth, kWidth);
  const Matrix vectors = backend.AllocateMatrix(a.type, a.rows, further ? 2 * kWidth : 0);
  const Matrix sums = backend.AllocateMatrix(a.type, kWidth, further);
  for (int j = 0; j < a.cols; j += kWidth) {
    const int rows = a.rows - j, cols = std::min<int>(kWidth, a.cols - j), rest = a.cols - j - cols;
    QrPanel panel{{a.Block(j, rows, j, cols).data, a.ld, rows, cols, j, board},
                  static_cast<char*>(tau) + j * size,
                  rest ? triangle.data : nullptr,
                  vectors.data};
    stream.LaunchTogether(Typed("FactorQrPanel", a.type), blocks(rows), QrPanel::kThreads, 0,
                          &panel);
    if (rest == 0) break;
    const Matrix v{a.type, vectors.data, rows, kWidth, rows}, c = a.Block(j, rows, j + cols, rest);
    const Matrix y = sums.Block(0, kWidth, 0, rest);
    backend.Gemm(1, {v.Member(1), true}, {c, false}, 0, y);
    backend.Trsm(Side::kLeft, 1, {{triangle, false}, /*lower=*/true, /*unit=*/true}, y);
    backend.Gemm(-1, {v, false}, {y, false}, 1, c);
  }
  return true;
}

// Toledo's recursion, down to the widest panel that fits.
bool PanelLu(Backend& backend, Stream& stream, Matrix a, int64_t* pivots) {
  const int64_t size = SizeOf(a.type), thread_rows = ThreadRows(a);
  const bool in_cluster = thread_rows > 0;
  const int64_t share = in_cluster ? LuPanel::kClusterThreads * thread_rows
                                   : std::max(kShortestShare, (a.rows - 1) / MostBlocks() + 1);
  const int64_t room =
      Stream::Attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) - kStaticMemory;
  const int64_t width =
      in_cluster
          ? LuPanel::ClusterWidth(size, thread_rows)
          : std::bit_floor<uint64_t>(std::min<int64_t>(LuPanel::kWidest, room / (share * size)));
  if (width == 0) return false;
  void* board = in_cluster ? nullptr : Board(backend, (a.rows - 1) / share + 1, a.type);
  const std::function<void(int, int)> factor = [&](int j, int cols) {
    const int rows = a.rows - j, blocks = (rows - 1) / share + 1;
    if (cols <= width) {
      LuPanel panel{{a.Block(j, rows, j, cols).data, a.ld, rows, cols, j, board},
                    static_cast<int>(share),
                    reinterpret_cast<Index*>(pivots + j)};
      if (in_cluster) {
        stream.LaunchCluster(ClusterKernel(a.type, thread_rows), blocks, LuPanel::kClusterThreads,
                             &panel);
      } else {
        stream.LaunchTogether(Typed("FactorLuPanel", a.type), blocks, LuPanel::kThreads,
                              share * cols * size, &panel);
      }
      const int skipped = in_cluster ? 0 : cols;
      if (skipped == a.cols) return;
      return backend.Launch("InterchangeRows", a.cols - skipped, 2 * cols, panel, a.data, skipped,
                            static_cast<int>(size / sizeof(int)));
    }
    const int half = (cols + width - 1) / width / 2 * width, rest = cols - half;
    const Matrix u = a.Block(j, half, j + half, rest);
    factor(j, half);
    backend.Trsm(Side::kLeft, 1,
                 {{a.Block(j, half, j, half), false}, /*lower=*/true, /*unit=*/true}, u);
    backend.Gemm(-1, {a.Block(j + half, rows - half, j, half), false}, {u, false}, 1,
                 a.Block(j + half, rows - half, j + half, rest));
    factor(j + half, rest);
  };
  factor(0, a.cols);
  return true;
}

}  // namespace distlinalg
