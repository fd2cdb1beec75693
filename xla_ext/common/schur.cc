// The handlers that LAPACK serves.
#include "xla_ext/common/schur.h"

#include <limits>
#include <numbers>

#include "xla_ext/common/host_matrix.h"

namespace distlinalg {
namespace {

// Each argument is a pointer.
template <typename... Args>
void Call(void* routine, Args... args) {
  reinterpret_cast<void (*)(Args...)>(routine)(args...);
}

// Calls routine(work, &length) to ask for the length, and then again with that much room.
template <typename T, typename Routine>
void WithWorkspace(Routine routine) {
  T wanted{};
  int length = -1;
  routine(&wanted, &length);
  length = std::max<int>(1, Re(wanted) * 1.001);  // A float may have rounded it down.
  std::vector<T> work(length);
  routine(work.data(), &length);
}

template <typename T>
bool HasUnitColumns(const HostMatrix<T>& z) {
  const double limit = (16 + 2 * std::sqrt(z.rows)) * 4 * std::numeric_limits<Real<T>>::epsilon();
  for (int j = 0; j < z.cols; ++j) {
    double sum = 0;
    for (int i = 0; i < z.rows; ++i) sum += Square(As<Complex<double>>(z(i, j)));
    if (!(std::fabs(sum - 1) <= limit)) return false;
  }
  return true;
}

// Calls iterate(a, z, type, scale), where a has been multiplied by that scale.
//
// LAPACK's complex QR iteration turns rows by the phases of subdiagonal entries. Near underflow
// those are not of modulus 1, and it does not notice. Then it runs again, far from underflow.
template <typename T, typename Iterate>
bool ClearOfUnderflow(HostMatrix<T>& a, HostMatrix<T>& z, Type type, Iterate iterate) {
  if constexpr (kIsComplex<T>) {
    using W = Complex<double>;
    constexpr double kScale = 0x1p400;  // a is normalized, and gees would undo a scale past 2^459.
    const auto copy = []<typename S>(const auto& from, HostMatrix<S>& to, double scale) {
      for (int j = 0; j < to.cols; ++j) {
        for (int i = 0; i < to.rows; ++i) to(i, j) = As<S>(As<W>(from(i, j)) * scale);
      }
    };
    const HostMatrix<T> given = a;
    if (iterate(a, z, type, 1.0) && HasUnitColumns(z)) return true;
    HostMatrix<W> wide(a.rows, a.cols), basis = HostMatrix<W>::Identity(a.rows);
    copy(given, wide, kScale);
    const bool done = iterate(wide, basis, Type::kZ, kScale);
    copy(wide, a, 1 / kScale), copy(basis, z, 1);
    return done;
  } else {
    return iterate(a, z, type, 1.0);
  }
}

// Calls reduce(a, q, type) for each finite matrix. It overwrites a, and says whether it succeeded.
template <typename Reduce>
void EachSimilarity(Backend& backend, Any given, Out form, Out basis, Reduce reduce) {
  const Matrix source = Matrix::Of(given);
  const int64_t count = BatchSize(given);
  Require(source.rows == source.cols && source.rows > 0, "a similarity needs square matrices");
  Require(BatchSize(*form) == count && BatchSize(*basis) == count, "the batches differ");
  WithType(source.type, [&]<typename T>(T) {
    for (int64_t i = 0; i < count; ++i) {
      HostMatrix<T> a(backend, source.Member(i)), q(a.rows, a.cols);
      if (!(a.Finite() && reduce(a, q, source.type))) a.Spoil(), q.Spoil();
      a.Write(backend, Matrix::Of(*form).Member(i));
      q.Write(backend, Matrix::Of(*basis).Member(i));
    }
  });
}

using Pair = std::array<Shift, 2>;

// The smallest come first. In a real matrix each pair is conjugate or real.
std::vector<Pair> Paired(std::vector<Shift> values, bool real) {
  std::ranges::stable_sort(values, {}, Size<Shift>);
  std::vector<Pair> pairs;
  const Shift* single = nullptr;
  for (const Shift& value : values) {
    if (real && value.im != 0) {
      if (value.im > 0) pairs.push_back({value, Conj(value)});
    } else if (single == nullptr) {
      single = &value;
    } else {
      pairs.push_back({*std::exchange(single, nullptr), value});
    }
  }
  return pairs;
}

// Shifts that break a symmetry which has stalled the iteration. They lie around diagonal entries,
// about as far away as the subdiagonal is large, at angles that never repeat.
template <typename T>
std::vector<Pair> Exceptional(const HostMatrix<T>& h, int lo, int hi, int turn) {
  std::vector<Pair> pairs;
  for (int i = hi - 1; i >= lo + 2; i -= 2) {
    const double radius = 0.75 * (Size(h(i, i - 1)) + Size(h(i - 1, i - 2)));
    const double angle = 2 * std::numbers::pi * std::numbers::phi * (turn + hi - i);
    const Shift centre = As<Shift>(h(i, i)), step{radius * cos(angle), radius * sin(angle)};
    pairs.push_back({centre + step, centre + Conj(step)});
  }
  return pairs;
}

// Returns how many eigenvalues have converged, and leaves the window's others in `values`.
template <typename T>
int Laqr3(Type type, HostMatrix<T>& h, int lo, int hi, HostMatrix<T>& u,
          std::vector<Shift>& values) {
  // LAPACK gets the square and the column before it, and so updates one row that is the caller's.
  const int first = std::max(lo - 1, 0), n = hi - first, width = hi - lo, one = 1, yes = 1;
  std::vector<T> above(width), re(n), im(n);
  for (int j = 0; j < width; ++j) above[j] = h(first, lo + j);
  HostMatrix<T> v(n, n), t(n, n), wv(n, n);
  int unconverged = 0, converged = 0;
  WithWorkspace<T>([&](T* work, int* length) {
    const auto call = [&](auto... shifts) {
      Call(Loaded<SchurLapack>().laqr3[type], &yes, &yes, &n, &one, &n, &width, &h(first, first),
           &h.ld, &one, &n, &u(first, first), &u.ld, &unconverged, &converged, shifts..., v.data(),
           &v.ld, &n, t.data(), &t.ld, &n, wv.data(), &wv.ld, work, length);
    };
    kIsComplex<T> ? call(re.data()) : call(re.data(), im.data());
  });
  for (int j = 0; j < width && first < lo; ++j) h(first, lo + j) = above[j];
  for (int i = n - converged - unconverged; i < n - converged; ++i) {
    values.push_back({Re(re[i]), kIsComplex<T> ? Im(re[i]) : Re(im[i])});
  }
  return converged;
}

}  // namespace

void BatchedHessenberg(Backend& backend, Any a, Out h, Out q) {
  EachSimilarity(backend, a, h, q, []<typename T>(HostMatrix<T>& a, HostMatrix<T>& q, Type type) {
    const int n = a.rows, one = 1;
    int info = 0;
    std::vector<T> tau(n);
    const auto run = [&](void* routine, HostMatrix<T>& x) {
      WithWorkspace<T>([&](T* work, int* length) {
        Call(routine, &n, &one, &n, x.data(), &x.ld, tau.data(), work, length, &info);
      });
    };
    run(Loaded<SchurLapack>().gehrd[type], a);
    for (int j = 0; j < n; ++j) {
      for (int i = j + 2; i < n; ++i) std::swap(a(i, j), q(i, j));
    }
    run(Loaded<SchurLapack>().orghr[type], q);
    return info == 0;
  });
}

void BatchedSchur(Backend& backend, Any a, Out t, Out z) {
  const auto iterate = []<typename T>(HostMatrix<T>& a, HostMatrix<T>& z, Type type, double) {
    const int n = a.rows;
    int selected = 0, info = 0;
    std::vector<T> values(n);
    std::vector<Real<T>> reals(n);
    void *gees = Loaded<SchurLapack>().gees[type], *none = nullptr;
    WithWorkspace<T>([&](T* work, int* length) {
      if constexpr (kIsComplex<T>) {
        Call(gees, "V", "N", none, &n, a.data(), &a.ld, &selected, values.data(), z.data(), &z.ld,
             work, length, reals.data(), none, &info);
      } else {
        Call(gees, "V", "N", none, &n, a.data(), &a.ld, &selected, values.data(), reals.data(),
             z.data(), &z.ld, work, length, none, &info);
      }
    });
    return info == 0;
  };
  EachSimilarity(backend, a, t, z, [&](auto& a, auto& z, Type type) {
    return ClearOfUnderflow(a, z, type, iterate);
  });
}

void Deflate(Backend& backend, Any window, Integers indices, Out result, Out u, Out shifts,
             ffi::Result<Integers> counts) {
  constexpr int kTurnsToException = 6;
  std::array<int32_t, 3> given;
  Require(indices.element_count() == given.size() && counts->element_count() == 2,
          "deflation takes three indices, and gives two counts");
  backend.CopyToHost(given.data(), indices.typed_data(), sizeof(given));
  const auto [lo, hi, stalled] = given;
  const Matrix source = Single(window), room = Single(*shifts);
  Require(source.rows == source.cols && lo >= 0 && lo < hi && hi <= source.rows,
          "the range to deflate leaves its window");
  WithType(source.type, [&]<typename T>(T) {
    HostMatrix<T> h(backend, source), z = HostMatrix<T>::Identity(h.rows);
    std::vector<Shift> values;
    int converged = 0;
    const auto iterate = [&](auto& h, auto& z, Type type, double scale) {
      values.clear();
      converged = Laqr3(type, h, lo, hi, z, values);
      for (Shift& value : values) value = value * (1 / scale);
      return true;
    };
    if (h.Finite()) ClearOfUnderflow(h, z, source.type, iterate);
    std::vector<Pair> pairs = Paired(values, !kIsComplex<T>);
    if (converged == 0 && (pairs.empty() || (stalled + 1) % kTurnsToException == 0)) {
      pairs = Exceptional(h, lo, hi, stalled);
    }
    HostMatrix<Shift> chosen(room.cols, 2);
    const int32_t found[] = {converged, std::min<int>(pairs.size(), chosen.rows)};
    for (int i = 0; i < found[1]; ++i) chosen(i, 0) = pairs[i][0], chosen(i, 1) = pairs[i][1];
    h.Write(backend, Single(*result));
    z.Write(backend, Single(*u));
    chosen.Write(backend, room);
    backend.CopyFromHost(counts->typed_data(), found, sizeof(found));
  });
}

}  // namespace distlinalg
