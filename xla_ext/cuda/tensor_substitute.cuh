// Substitution on tensor cores, in double precision. A complex system is taken as a real one of
// twice the order, in which a + b i of the triangle is the block [a, -b; b, a].
//
// A block has a few groups of 8 right-hand sides, and each of its warps has a tile of 16 rows of
// them. A warp sums the terms of each earlier tile in its registers as soon as that is ready, and
// then solves for its own, with a lane to each side.
//
// Rows and sides past the end repeat the last ones. They reach no others, and are not stored.
#ifndef XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_
#define XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_

#include "xla_ext/cuda/barrier.cuh"
#include "xla_ext/cuda/mma.cuh"
#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/pivots.cuh"
#include "xla_ext/cuda/warp.cuh"

namespace distlinalg {

template <typename T, int kSides>
class SubstitutionWarp {
  using R = Real<T>;
  using Tile = SubstitutionTile<kSides>;
  static constexpr int kRows = Tile::kRows, kGroups = kSides / 8, kParts = sizeof(T) / sizeof(R);
  static constexpr bool kDouble = sizeof(R) == sizeof(double);

 public:
  explicit SubstitutionWarp(const Substitution& p)
      : p_(p),
        lane_(threadIdx.x % 32),
        mine_(__shfl_sync(~0u, threadIdx.x / 32, 0)),
        top_(kRows * mine_),
        sides_(min(p.count - Index{blockIdx.x} * kSides, Index{kSides})) {}

  void Run() {
    extern __shared__ __align__(16) char memory[];
    __shared__ Barrier ready[Tile::kCount];
    Tile* tiles = reinterpret_cast<Tile*>(memory);
    if (lane_ == 0) ready[mine_].Start(32);
    __syncthreads();
    if (top_ >= kParts * p_.order) return;
    Tile& tile = tiles[mine_];
    Load(tile);
    // A few tiles' terms are summed apart, where each one's rounding at the size of b would show.
    if (kDouble) Settle(tile, /*adding=*/false);
#pragma unroll 1
    for (int k = 0; k < mine_; ++k) {
      R terms[2][4];
      Fetch(terms, k);
      if (kDouble && k > 0 && k % 4 == 0) Settle(tile, /*adding=*/true);
      ready[k].Wait(0);
      Add(terms, tiles[k]);
    }
    Settle(tile, /*adding=*/kDouble);
    __syncwarp();
    if (lane_ < kSides) Solve(tile);
    ready[mine_].Arrive();
    __syncwarp();
    Store(tile);
  }

 private:
  int Within(unsigned row) const { return min(static_cast<int>(row / kParts), p_.order - 1); }

  const R* Row(unsigned row, unsigned col) const {
    const Index place = Within(top_ + row) * p_.row_stride + Within(col) * p_.col_stride;
    return static_cast<const R*>(p_.triangle) + kParts * place + (row + col) % kParts;
  }

  // Of what `Row` points to.
  R Sign(unsigned row, unsigned col) const {
    return (row + col) % kParts && col % kParts != p_.conjugate ? -1 : 1;
  }

  R& Given(unsigned row, int side) const {
    const Index column = Index{blockIdx.x} * kSides + side;
    const Index place = Within(row) * p_.entry_stride + column * p_.side_stride;
    return static_cast<R*>(p_.sides)[kParts * place + row % kParts];
  }

  // Calls f(two neighbours, their row, the first one's side) for what this lane has of the tile.
  template <typename F>
  void EachPair(F f) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      f(sums_[group].upper, lane_ / 4, 8 * group + lane_ % 4 * 2);
      f(sums_[group].lower, lane_ / 4 + 8, 8 * group + lane_ % 4 * 2);
    }
  }

  // What is read above the diagonal is never used.
  void Load(Tile& tile) {
    const int i = lane_ % kRows, j = lane_ / kRows;
    R entries[kRows / 2];
#pragma unroll
    for (int k = 0; k < kRows; k += 2) entries[k / 2] = *Row(i, top_ + j + k);
    EachPair([&](double2& pair, int row, int side) {
      row += top_;
      pair = {Given(row, min(side, sides_ - 1)), Given(row, min(side + 1, sides_ - 1))};
    });
#pragma unroll
    for (int k = 0; k < kRows; k += 2) tile.diagonal[j + k][i] = Sign(i, j) * entries[k / 2];
    __syncwarp();
    if (j > 0 || i % kParts > 0) return;
    double* parts = &tile.diagonal[i][i];
    const Wide<T> pivot =
        p_.unit ? As<Wide<T>>(1.0) : Parts<Wide<T>>::Of(*parts, parts[kParts - 1]);
    const double lift = kDouble ? Lift(pivot) : 1;
    const Wide<T> reciprocal = Reciprocal(pivot * lift);
    parts[kParts - 1] = -Im(reciprocal), parts[0] = -Re(reciprocal);
    for (int row = i; kDouble && row < i + kParts; ++row) {
      tile.lift[row] = lift;
      for (int col = 0; lift > 1 && col < i; ++col) tile.diagonal[col][row] *= lift;
    }
  }

  // This lane's part of the triangle's tile in my rows and in tile column k.
  void Fetch(R (&terms)[2][4], int k) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const R* from = Row(8 * half + lane_ / 4, kRows * k + lane_ % 4);
#pragma unroll
      for (int e = 0; e < 4; ++e, from += 4 * p_.col_stride) terms[half][e] = *from;
#pragma unroll
      for (int e = 0; e < 4; ++e) terms[half][e] *= Sign(lane_ / 4, lane_);
    }
  }

  void Add(const R (&terms)[2][4], const Tile& earlier) {
#pragma unroll
    for (int e = 0; e < 2 * kGroups; ++e) {
      const int group = e % kGroups, k = e / kGroups * 2;
      const auto b = [&](int k) {
        return earlier.solved[4 * k + lane_ % 4][8 * group + lane_ / 4];
      };
      const Tall a{{terms[0][k], terms[0][k + 1]}, {terms[1][k], terms[1][k + 1]}};
      sums_[group] = AddProduct(sums_[group], a, {b(k), b(k + 1)});
    }
  }

  // Moves the sums to shared memory.
  void Settle(Tile& tile, bool adding) {
    EachPair([&](double2& sum, int row, int side) {
      double2& total = reinterpret_cast<double2&>(tile.solved[row][side]);
      total = adding ? double2{total.x + sum.x, total.y + sum.y} : sum, sum = {};
    });
  }

  void Solve(Tile& tile) const {
    double z[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) z[i] = tile.solved[i][lane_] * (kDouble ? tile.lift[i] : 1);
#pragma unroll
    for (int j = 0; j < kRows; ++j) {
      if constexpr (kParts == 1) {
        z[j] *= tile.diagonal[j][j];
      } else if (j % 2 == 0) {
        const Complex<double> factor{tile.diagonal[j][j], tile.diagonal[j][j + 1]};
        const Complex<double> x = factor * Complex<double>{z[j], z[j + 1]};
        z[j] = x.re, z[j + 1] = x.im;
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (i / kParts > j / kParts) z[i] += tile.diagonal[j][i] * z[j];
      }
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) tile.solved[i][lane_] = z[i];
  }

  // In the order of memory.
  void Store(const Tile& tile) const {
#pragma unroll 4
    for (int e = lane_; e < kRows * kSides; e += 32) {
      const bool across = p_.side_stride == 1;
      const int row = across ? e / kSides : e % kRows, side = across ? e % kSides : e / kRows;
      if (top_ + row >= kParts * p_.order || side >= sides_) continue;
      Given(top_ + row, side) = -p_.alpha * tile.solved[row][side];
    }
  }

  const Substitution& p_;
  const int lane_, mine_, top_, sides_;
  Tall sums_[kGroups];
};

#define DISTLINALG_SUBSTITUTE_KERNEL(letter, T, sides)                               \
  extern "C" __global__ void __launch_bounds__(SubstitutionTile<sides>::kThreads, 2) \
      Substitute##sides##Sides##letter(const __grid_constant__ Substitution p) {     \
    SubstitutionWarp<T, sides>(p).Run();                                             \
  }
#define DISTLINALG_SUBSTITUTE_KERNELS(letter, T) \
  DISTLINALG_SUBSTITUTE_KERNEL(letter, T, 16)    \
  DISTLINALG_SUBSTITUTE_KERNEL(letter, T, 32)
DISTLINALG_FOR_TYPES(DISTLINALG_SUBSTITUTE_KERNELS)

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_TENSOR_SUBSTITUTE_CUH_
