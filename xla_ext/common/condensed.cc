#include "xla_ext/common/condensed.h"

#include <cmath>
#include <numeric>

#include "xla_ext/common/bisection.h"
#include "xla_ext/common/divide_and_conquer.h"

namespace distlinalg {
namespace {

bool Finite(const Reals& x) {
  return std::ranges::all_of(x, [](double y) { return std::isfinite(y); });
}

// A handler's matrix, on the host, and the buffer for its values.
struct Condensed {
  Condensed(Backend& backend, ffi::AnyBuffer diagonals, ffi::AnyBuffer values)
      : backend(backend), given(Single(diagonals)), n(given.rows), values(values) {
    Require(!IsComplex(given.type) && TypeOf(values) == given.type,
            "a condensed matrix and its values have one real type");
    Require(n > 0 && n <= INT32_MAX / 4 && given.cols == 2 &&
                static_cast<int64_t>(values.element_count()) == n,
            "a condensed matrix's values do not fit its order");
    IsDouble(given.type) ? Read<double>() : Read<float>();
  }

  template <typename Real>
  void Read() {
    std::vector<Real> both(2 * n);
    backend.CopyToHost(both.data(), given.data, given.bytes());
    d.assign(both.begin(), both.begin() + n), e.assign(both.begin() + n, both.end());
  }

  void Write(const Reals& found) const {
    const std::vector<float> rounded(found.begin(), found.end());
    const void* source = IsDouble(given.type) ? static_cast<const void*>(&found[0]) : &rounded[0];
    backend.CopyFromHost(values.untyped_data(), source, values.size_bytes());
  }

  Backend& backend;
  const Matrix given;
  const int64_t n;
  const ffi::AnyBuffer values;
  Reals d, e;
};

}  // namespace

void DivideAndConquer(Backend& backend, int64_t side, ffi::AnyBuffer diagonals,
                      ffi::BufferR0<ffi::S32> first, ffi::Result<ffi::AnyBuffer> values,
                      ffi::Result<ffi::AnyBuffer> vectors, ffi::Result<ffi::AnyBuffer> scratch) {
  const Condensed t(backend, diagonals, *values);
  const Matrix x = Single(*vectors), y = Single(*scratch);
  const auto kind = static_cast<Vectors>(side);
  int32_t number;
  backend.CopyToHost(&number, first.typed_data(), sizeof(number));
  Require(side >= 0 && side <= static_cast<int>(Vectors::kRight), "no such side: ", side);
  Require(x.type == t.given.type && y.type == x.type && x.cols == t.n && y.rows == x.rows &&
              y.cols == x.cols && number >= 0,
          "a condensed matrix's vectors do not fit it");
  Reals sorted(t.n, NAN);
  int64_t found = 0;
  if (Finite(t.d) && Finite(t.e)) {
    if (const Tree tree(backend, kind, t.d, t.e); Finite(tree.values())) {
      const double sign = kind == Vectors::kEigen ? 1 : -1;
      Ints order(t.n);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](int i) { return sign * tree.values()[i]; });
      for (int64_t i = 0; i < t.n; ++i) sorted[i] = tree.values()[order[i]];
      found = std::clamp<int64_t>(t.n - number, 0, x.rows);
      if (found > 0) {
        if (found < x.rows) backend.Zero(x.data, x.bytes());
        tree.Columns(Ints(order.begin() + number, order.begin() + number + found),
                     x.Block(0, found, 0, t.n), y.Block(0, found, 0, t.n));
      }
    }
  }
  if (found == 0 && !x.empty()) backend.Zero(x.data, x.bytes());
  t.Write(sorted);
}

void BidiagonalValues(Backend& backend, ffi::AnyBuffer diagonals,
                      ffi::Result<ffi::AnyBuffer> values) {
  Condensed b(backend, diagonals, *values);
  if (!Finite(b.d) || !Finite(b.e)) return b.Write(Reals(b.n, NAN));
  Reals entries, work(4 * b.n);
  for (int64_t i = 0; i < b.n; ++i) entries.insert(entries.end(), {fabs(b.d[i]), fabs(b.e[i])});
  // LAPACK's dqds is sequential, so a GPU bisects.
  const int n = b.n;
  int info = 1;
  if (backend.OnHost()) Loaded<CondensedLapack>().lasq1(&n, &b.d[0], &b.e[0], &work[0], &info);
  if (info != 0) {
    double* found = backend.Upload(b.d);
    backend.Map((n - 1) / Bisection::kValues + 1,
                Bisection{backend.Upload(entries), n, 3 * std::ranges::max(entries),
                          IsDouble(b.given.type) ? kEps : 0x1p-26, found});
    backend.CopyToHost(b.d.data(), found, n * sizeof(double));
    std::ranges::sort(b.d, std::greater());
  }
  b.Write(b.d);
}

}  // namespace distlinalg
