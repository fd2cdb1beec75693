#include "xla_ext/common/backend.h"

#include <sys/mman.h>

#include <climits>
#include <cmath>
#include <type_traits>
#include <vector>

#include "xla_ext/cpu/lapack.h"
#include "xla_ext/cpu/memory.h"
#include "xla_ext/cpu/threads.h"
#include "xla_ext/cpu/underflow.h"

namespace distlinalg {
namespace {

constexpr int64_t kManySides = 64, kLargestTriangle = 16, kQrBlock = 32;
// OpenBLAS's threaded herk, which its potrf calls too, overruns a buffer from order 15000 or so.
constexpr int64_t kLargestHerk = 4096;

// A size as Fortran takes it. The temporary lives until the call returns.
class Int {
 public:
  explicit Int(int64_t value) : value_(static_cast<int>(value)) {
    Require(value <= INT_MAX, "a dimension of ", value,
            " on one device is past the 32-bit sizes of SciPy's LAPACK. Use more devices.");
  }
  operator const int*() const { return &value_; }

 private:
  int value_;
};

const char* Fill(bool lower) { return lower ? "L" : "U"; }

const char* Op(const Operand& a) { return !a.adjoint ? "N" : IsComplex(a.stored.type) ? "C" : "T"; }

// In small squares, whose cache lines are used up before they are evicted.
template <typename T>
void Adjoint(Matrix source, Matrix target) {
  constexpr int64_t kSide = 8;
  const T* from = reinterpret_cast<const T*>(source.data);
  T* to = reinterpret_cast<T*>(target.data);
  for (int64_t col = 0; col < target.cols; col += kSide) {
    for (int64_t row = 0; row < target.rows; row += kSide) {
      for (int64_t j = col; j < std::min(col + kSide, target.cols); ++j) {
        for (int64_t i = row; i < std::min(row + kSide, target.rows); ++i) {
          T& entry = to[i + j * target.ld] = from[j + i * source.ld];
          if constexpr (!std::is_floating_point_v<T>) entry = std::conj(entry);
        }
      }
    }
  }
}

template <typename Real>
void LogDeterminantAs(int64_t count, Matrix l, Real* logdet, int32_t* info) {
  const int64_t stride = (l.ld + 1) * SizeOf(l.type) / sizeof(Real);
  for (int64_t i = 0; i < count; ++i) {
    const Real* diagonal = reinterpret_cast<const Real*>(l.Member(i).data);
    double sum = 0;
    for (int64_t j = 0; j < l.rows && (info[i] == 0 || j < info[i]); ++j) {
      sum += std::log(static_cast<double>(diagonal[j * stride]));
      if (!std::isfinite(sum)) info[i] = j + 1;
    }
    logdet[i] = 2 * sum;
  }
}

class CpuBackend : public Backend {
 public:
  CpuBackend(ffi::Context& context, int64_t peers) : memory_(context), threads_(peers) {}

  void CopyToHost(void* host, const void* source, size_t bytes) override {
    memory_.CopyToHost(host, source, bytes);
  }

  void CopyFromHost(void* target, const void* host, size_t bytes) override {
    memory_.CopyFromHost(target, host, bytes);
  }

  void* Allocate(size_t bytes) override {
    return workspaces_.emplace_back(std::make_unique_for_overwrite<char[]>(bytes)).get();
  }

  void Copy(void* target, const void* source, size_t bytes) override {
    memory_.Copy(target, source, bytes);
  }

  void Assign(Operand source, Matrix target) override {
    const Matrix& from = source.stored;
    if (source.adjoint) {
      return PerType<void (*)(Matrix, Matrix)>{
          Adjoint<float>, Adjoint<double>, Adjoint<std::complex<float>>,
          Adjoint<std::complex<double>>}[from.type](from, target);
    }
    const int64_t size = SizeOf(from.type);
    for (int64_t j = 0; j < from.cols; ++j) {
      Copy(target.data + j * target.ld * size, from.data + j * from.ld * size, from.rows * size);
    }
  }

  bool OnHost() const override { return true; }

  // In huge pages, if the system has them. Faults on small ones take four times as long as a copy.
  void Claim(void* memory, size_t bytes) override {
    constexpr size_t kHugePage = 2 << 20;
    if (bytes < 16 * kHugePage) return;
    std::align(kHugePage, kHugePage, memory, bytes);
    madvise(memory, bytes - bytes % kHugePage, MADV_HUGEPAGE);
  }

  void Zero(void* target, size_t bytes) override { memory_.Fill(target, 0, bytes); }

  void ForEach(int64_t count, const std::function<void(int64_t)>& task) override {
    for (int64_t i = 0; i < count; ++i) task(i);
  }

  void Gemm(double alpha, Operand a, Operand b, double beta, Matrix c) override {
    // OpenBLAS's gemm would pack the whole matrix to multiply one vector.
    if (c.cols == 1 && !b.adjoint) {
      const Matrix& m = a.stored;
      return lapack_.gemv[c.type](Op(a), Int(m.rows), Int(m.cols), Scalar(c.type, alpha).get(),
                                  m.data, Int(m.ld), b.stored.data, Int(1),
                                  Scalar(c.type, beta).get(), c.data, Int(1));
    }
    if (c.rows == 1 && !a.adjoint && !(b.adjoint && IsComplex(c.type))) {
      const Matrix& m = b.stored;
      return lapack_.gemv[c.type](b.adjoint ? "N" : "T", Int(m.rows), Int(m.cols),
                                  Scalar(c.type, alpha).get(), m.data, Int(m.ld), a.stored.data,
                                  Int(a.stored.ld), Scalar(c.type, beta).get(), c.data, Int(c.ld));
    }
    lapack_.gemm[c.type](Op(a), Op(b), Int(c.rows), Int(c.cols), Int(a.cols()),
                         Scalar(c.type, alpha).get(), a.stored.data, Int(a.stored.ld),
                         b.stored.data, Int(b.stored.ld), Scalar(c.type, beta).get(), c.data,
                         Int(c.ld));
  }

  void Herk(double alpha, Operand a, bool lower, Matrix c) override {
    if (c.rows > kLargestHerk) {
      const int64_t h = c.rows / 2, rest = c.rows - h;
      const Operand top = a.Block(0, h, 0, a.cols()), bottom = a.Block(h, rest, 0, a.cols());
      Herk(alpha, top, lower, c.Block(0, h, 0, h));
      Herk(alpha, bottom, lower, c.Block(h, rest, h, rest));
      return lower ? Gemm(alpha, bottom, top.H(), 1, c.Block(h, rest, 0, h))
                   : Gemm(alpha, top, bottom.H(), 1, c.Block(0, h, h, rest));
    }
    lapack_.herk[c.type](Fill(lower), Op(a), Int(c.rows), Int(a.cols()),
                         Scalar(c.type, alpha).get(), a.stored.data, Int(a.stored.ld),
                         Scalar(c.type, 1).get(), c.data, Int(c.ld));
  }

  int64_t LargestTriangle(Type, int64_t sides) const override {
    return sides >= kManySides ? kLargestTriangle : INT64_MAX;
  }

  void Substitute(Side side, double alpha, Triangle t, Matrix b) override {
    const Matrix& a = t.matrix.stored;
    const GradualUnderflow underflow({a.type, a.data, 1, t.unit ? 0 : a.rows, a.ld + 1});
    lapack_.trsm[b.type](side == Side::kLeft ? "L" : "R", Fill(t.lower), Op(t.matrix),
                         t.unit ? "U" : "N", Int(b.rows), Int(b.cols), Scalar(b.type, alpha).get(),
                         a.data, Int(a.ld), b.data, Int(b.ld));
  }

  void Potrf(Matrix a, bool lower, int32_t* info) override {
    if (a.rows <= kLargestHerk) {
      return lapack_.potrf[a.type](Fill(lower), Int(a.rows), a.data, Int(a.ld), info);
    }
    const int64_t h = a.rows / 2;
    Potrf(a.Block(0, h, 0, h), lower, info);
    if (*info != 0) return;
    Potrf(Eliminate(a, lower, h), lower, info);
    if (*info != 0) *info += h;
  }

  void Getrf(Matrix a, int64_t* pivots) override {
    const GradualUnderflow underflow(a);
    std::vector<int> narrow(a.cols);
    int info;
    lapack_.getrf[a.type](Int(a.rows), Int(a.cols), a.data, Int(a.ld), narrow.data(), &info);
    std::copy(narrow.begin(), narrow.end(), pivots);
  }

  // By geqrt, which is recursive. LAPACK's geqrf takes a narrow matrix column by column.
  void Geqrf(Matrix a, void* tau) override {
    const int64_t block = std::min(a.cols, kQrBlock), size = SizeOf(a.type);
    std::vector<std::complex<double>> t(block * a.cols), work(block * a.cols);
    int info;
    lapack_.geqrt[a.type](Int(a.rows), Int(a.cols), Int(block), a.data, Int(a.ld), t.data(),
                          Int(block), work.data(), &info);
    for (int64_t j = 0; j < a.cols; ++j) {
      Copy(static_cast<char*>(tau) + j * size,
           reinterpret_cast<char*>(t.data()) + (j * block + j % block) * size, size);
    }
  }

  void Heevx(Matrix a, int64_t first, int64_t count, void* values, Matrix vectors,
             int32_t* info) override {
    const int64_t n = a.rows, size = SizeOf(a.type), real_size = SizeOf(RealOf(a.type));
    std::vector<std::complex<double>> diagonal(n), spare;
    const Matrix kept{a.type, reinterpret_cast<char*>(diagonal.data()), 1, n, 1};
    const Matrix original{a.type, a.data, 1, n, a.ld + 1};
    Assign({original, false}, kept);
    std::vector<double> all(n);
    if ((*info = Heevr(a, /*lower=*/true, first, count, all.data(), vectors)) == 0) {
      return Copy(values, all.data(), count * real_size);
    }
    // Bisection may miss eigenvalues where the range ends inside a cluster. LAPACK's remedy is to
    // compute them all, which the other triangle is left intact for.
    Assign({kept, false}, original);
    spare.resize(vectors.empty() ? 0 : (n * n * size + 15) / 16);
    const Matrix every{a.type, reinterpret_cast<char*>(spare.data()), n, spare.empty() ? 0 : n, n};
    *info = Heevr(a, /*lower=*/false, 0, n, all.data(), every);
    Copy(values, reinterpret_cast<char*>(all.data()) + first * real_size, count * real_size);
    if (!vectors.empty()) Assign({every.Block(0, n, first, count), false}, vectors);
  }

  void LogDeterminant(int64_t count, Matrix l, void* logdet, int32_t* info) override {
    if (IsDouble(l.type)) {
      LogDeterminantAs(count, l, static_cast<double*>(logdet), info);
    } else {
      LogDeterminantAs(count, l, static_cast<float*>(logdet), info);
    }
  }

 private:
  // `values` has room for all. Returns LAPACK's info, or 1 if it found too few.
  int Heevr(Matrix a, bool lower, int64_t first, int64_t count, void* values, Matrix vectors) {
    // The sizes of LAPACK's documentation, for a block size of 64.
    const int64_t n = a.rows, work_size = 70 * n, real_size = 24 * n, int_size = 10 * n;
    std::vector<std::complex<double>> work(work_size);
    std::vector<double> reals(real_size);
    std::vector<int> ints(int_size), support(2 * n);
    const Scalar zero(a.type, 0);
    int found, info;
    auto call = [&](auto routine, auto... real_workspace) {
      routine(vectors.empty() ? "N" : "V", "I", Fill(lower), Int(n), a.data, Int(a.ld), zero.get(),
              zero.get(), Int(first + 1), Int(first + count), zero.get(), &found, values,
              vectors.data, Int(vectors.ld), support.data(), work.data(), Int(work_size),
              real_workspace..., ints.data(), Int(int_size), &info);
    };
    if (IsComplex(a.type)) {
      call(reinterpret_cast<Lapack::Heevr>(lapack_.heevr[a.type]), reals.data(), Int(real_size));
    } else {
      call(reinterpret_cast<Lapack::Syevr>(lapack_.heevr[a.type]));
    }
    return info == 0 ? found != count : info;
  }

  const Lapack& lapack_ = Loaded<Lapack>();
  HostMemory memory_;
  ThreadShare threads_;
  std::vector<std::unique_ptr<char[]>> workspaces_;
};

}  // namespace

std::unique_ptr<Backend> OpenBackend(ffi::Context& context, int64_t peers) {
  return std::make_unique<CpuBackend>(context, peers);
}

}  // namespace distlinalg
