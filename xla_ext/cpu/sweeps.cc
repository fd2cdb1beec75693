// Applies the bulges' reflectors one by one, to a strip of columns that fills a few vector
// registers. That takes half the arithmetic of any blocked form that BLAS could multiply by.
#include <cstring>
#include <memory>

#include "xla_ext/common/eigensolver.h"
#include "xla_ext/common/vectorized.h"

namespace distlinalg {
namespace {

constexpr int kVectorBytes = 64, kVectors = 4;
// Sweeps that go down the strip together, so that its rows stay in cache.
constexpr int kGroup = 32;

template <typename R>
struct Simd {
  typedef R Type __attribute__((vector_size(kVectorBytes), aligned(kVectorBytes)));
};

// One row of a strip. Complex numbers have their parts in separate vectors.
template <typename T>
struct Row {
  static constexpr bool kComplex = !std::is_floating_point_v<T>;
  static constexpr int kLanes = kVectorBytes / sizeof(Real<T>), kCount = kVectors / (1 + kComplex);
  static constexpr int kWidth = kLanes * kCount;

  // this += x f
  void Add(const Row& x, T f) {
    for (int k = 0; k < kVectors; ++k) parts[k] += x.parts[k] * Re(f);
    for (int k = 0; kComplex && k < kCount; ++k) {
      parts[k] -= x.parts[kCount + k] * Im(f), parts[kCount + k] += x.parts[k] * Im(f);
    }
  }

  // To or from `width` entries of a matrix.
  template <bool kLoad>
  void Move(T* row, int width) {
    Real<T>*mine = reinterpret_cast<Real<T>*>(parts), *theirs = reinterpret_cast<Real<T>*>(row);
    for (int c = 0; c < width; ++c) {
      for (int part = 0; part <= kComplex; ++part) {
        Real<T>&x = mine[part * kWidth + c], &y = theirs[c * (1 + kComplex) + part];
        (kLoad ? x : y) = kLoad ? y : x;
      }
    }
  }

  typename Simd<Real<T>>::Type parts[kVectors] = {};
};

// Applies the reflectors of sweeps `last`, ..., `first` that begin `shift` rows below their sweep's
// number. Each is a row above the last, and its product with X is taken as that one updates X.
template <typename T>
void Reflect(const Sweeps& p, int first, int last, int shift, Row<T>* x) {
  auto vector = [&](int s) {
    return static_cast<const T*>(p.rows) + (s - p.first) * p.ld + s + shift;
  };
  auto length = [&](int s) { return std::min(p.b, p.n - s - shift); };
  last = std::min(last, p.n - 1 - shift);
  Row<T> sum = x[last + shift];
  for (int i = 1; i < length(last); ++i) sum.Add(x[last + shift + i], Conj(vector(last)[i]));
  for (int s = last; s >= first; --s) {
    const T *v = vector(s), *next = s > first ? vector(s - 1) : v;
    const int size = length(s), shared = s > first ? length(s - 1) - 1 : 0;
    Row<T>*rows = x + s + shift, w;
    w.Add(sum, T{} - v[0]);
    sum = rows[-1];
    rows[0].Add(w, As<T>(1.0));
    if (shared > 0) sum.Add(rows[0], Conj(next[1]));
    for (int i = 1; i < shared; ++i) {
      Row<T> row = rows[i];
      row.Add(w, v[i]), sum.Add(row, Conj(next[i + 1]));
      for (int k = 0; k < kVectors; ++k) rows[i].parts[k] = row.parts[k];
    }
    for (int i = std::max(shared, 1); i < size; ++i) rows[i].Add(w, v[i]);
  }
}

template <typename T>
DISTLINALG_VECTORIZED void ApplyToStrip(const Sweeps& p, T* x, Index ld, int width, Row<T>* strip) {
  constexpr int kWidth = Row<T>::kWidth;
  auto move = [&]<bool kLoad>() {
    for (int i = p.first + 1; i < p.n; ++i) {
      for (int k = 0; kLoad && k < kVectors; ++k) {
        __builtin_prefetch(reinterpret_cast<char*>(x + std::min(i + 8, p.n - 1) * ld) +
                           k * kVectorBytes);
      }
      width == kWidth ? strip[i].template Move<kLoad>(x + i * ld, kWidth)
                      : strip[i].template Move<kLoad>(x + i * ld, width);
    }
  };
  move.template operator()<true>();
  for (int stop = p.first + p.count; stop > p.first; stop -= kGroup) {
    const int first = std::max(p.first, stop - kGroup);
    for (int shift = 1; first + shift < p.n; shift += p.b)
      Reflect(p, first, stop - 1, shift, strip);
  }
  move.template operator()<false>();
}

}  // namespace

void ApplySweeps(Backend&, const Sweeps& sweeps, Matrix x) {
  WithType(x.type, [&]<typename T>(T) {
    const auto strip = std::make_unique<Row<T>[]>(sweeps.n);
    for (int64_t col = 0; col < x.rows; col += Row<T>::kWidth) {
      ApplyToStrip(sweeps, reinterpret_cast<T*>(x.data) + col, x.ld,
                   std::min<int64_t>(Row<T>::kWidth, x.rows - col), strip.get());
    }
  });
}

}  // namespace distlinalg
