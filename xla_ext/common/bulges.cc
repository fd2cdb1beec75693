// Chases a chain of bulges through one window of a Hessenberg matrix. On the host, they go one
// after another.
#include "xla_ext/common/bulges.h"

#include "xla_ext/common/host_matrix.h"
#include "xla_ext/common/schur.h"

namespace distlinalg {
namespace {

template <typename W>
DISTLINALG_VECTORIZED void MultiplyRows(const Small<W> v, W* __restrict x0, W* __restrict x1,
                                        W* __restrict x2, int count) {
  for (int i = 0; i < count; ++i) v.FromRight(x0[i], x1[i], x2[i]);
}

template <typename W>
DISTLINALG_VECTORIZED void MultiplyColumns(const Small<W> v, W* x, int ld, int count, bool three) {
  for (int j = 0; j < count; ++j, x += ld) v.Conjugate().FromRight(x, 1, three);
}

// Moves bulge i as far as it can go. Those ahead of it have moved already.
template <typename W>
void Move(HostMatrix<W>& h, HostMatrix<W>& u, const Chain& c, int i, const HostMatrix<Shift>& s,
          Small<W>& last, bool single) {
  std::vector<W> spare(h.rows);  // zeros, for the third column of the last reflector
  for (int k = c.First(i); k < c.Stop(i); ++k) {
    last = ClearColumn(h, c, k, s(i, 0), s(i, 1), last);
    const auto from_right = [&](HostMatrix<W>& a, int row, int stop) {
      W* third = c.Three(k) ? &a(row, k + 3) : spare.data();
      MultiplyRows(last, &a(row, k + 1), &a(row, k + 2), third, std::min(stop, c.hi) - row);
    };
    MultiplyColumns(last, &h(k + 1, k + 1), h.ld, c.hi - k - 1, c.Three(k));
    from_right(h, c.lo, k + 4);
    from_right(u, c.First(i) + 1, k + 4 + 2 * i);  // Its other rows are still zero here.
    SplitIfNegligible(h, c, k, single);
  }
}

void Check(const Chain& c, int64_t order) {
  Require(c.lo >= 0 && c.hi <= order, "a chain leaves its window");
  for (int64_t index : {c.top, c.end, c.from, c.to}) {
    Require(std::abs(index) <= INT32_MAX / 8, "a chain's index is past 2^28");
  }
  for (int i = 0; i < c.bulges; ++i) {
    const int first = c.First(i), last = c.Stop(i) - 1;
    Require(first > last || (first + (first < c.top) >= c.lo && last + 2 + c.Three(last) < c.hi),
            "a bulge leaves its window");
  }
}

}  // namespace

void ChaseChain(Backend& backend, Any window, Any shifts, Any reflectors, Integers indices,
                Out result, Out u, Out last) {
  Chain chain;
  Require(indices.size_bytes() == sizeof(chain), "a chain has seven indices");
  backend.CopyToHost(&chain, indices.typed_data(), sizeof(chain));
  const Matrix source = Single(window), pairs = Single(shifts);
  Overwrite(backend, reflectors, last);
  const Matrix given = Single(*last);
  const int64_t order = source.rows;
  for (const Any& x : {window, *result, *u}) {
    Require(Holds(x, source.type, order, order) && BatchSize(x) == 1,
            "a chain's window and results must be alike");
  }
  Require(Holds(shifts, ComplexOf(source.type), pairs.cols, 2) &&
              Holds(reflectors, source.type, given.cols, 3) &&
              chain.bulges <= std::min(pairs.cols, given.cols),
          "each bulge needs two shifts and a reflector");
  Check(chain, order);
  if (backend.ChaseOnChip(source.type, {chain, static_cast<int>(order), source.data, pairs.data,
                                        result->untyped_data(), u->untyped_data(), given.data})) {
    return;
  }
  const HostMatrix<Shift> s(backend, pairs);
  WithWideType(source.type, [&]<typename W>(W) {
    HostMatrix<W> h(backend, source), v(backend, given), z = HostMatrix<W>::Identity(h.rows);
    for (int i = 0; i < chain.bulges; ++i) {
      Small<W> reflector{v(i, 0), v(i, 1), v(i, 2)};
      Move(h, z, chain, i, s, reflector, !IsDouble(source.type));
      v(i, 0) = reflector.tau, v(i, 1) = reflector.v1, v(i, 2) = reflector.v2;
    }
    h.Write(backend, Single(*result));
    z.Write(backend, Single(*u));
    v.Write(backend, given);
  });
}

}  // namespace distlinalg
