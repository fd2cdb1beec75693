// The BLAS and LAPACK calls that handlers need, on whichever device holds the buffers.

#ifndef XLA_EXT_COMMON_BACKEND_H_
#define XLA_EXT_COMMON_BACKEND_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "xla_ext/common/bulges.h"
#include "xla_ext/common/matrix.h"
#include "xla_ext/common/trapezoid.h"
#include "xla_ext/common/vectorized.h"

namespace distlinalg {

enum class Side { kLeft, kRight };

struct Triangle {
  Operand matrix;
  bool lower;
  bool unit;
};

// Matrices are column-major and not empty. Pointers are to the device unless named `host`.
class Backend {
 public:
  virtual ~Backend() = default;

  // Waits for earlier work.
  virtual void CopyToHost(void* host, const void* source, size_t bytes) = 0;
  virtual void CopyFromHost(void* target, const void* host, size_t bytes) = 0;
  // Workspace that lasts as long as the call's work.
  virtual void* Allocate(size_t bytes) = 0;
  Matrix AllocateMatrix(Type type, int64_t rows, int64_t cols) {
    return {type, static_cast<char*>(Allocate(rows * cols * SizeOf(type))), rows, cols, rows};
  }
  template <typename T>
  T* Upload(const std::vector<T>& host) {
    void* copy = Allocate(host.size() * sizeof(T));
    if (!host.empty()) CopyFromHost(copy, host.data(), host.size() * sizeof(T));
    return static_cast<T*>(copy);
  }
  virtual void Copy(void* target, const void* source, size_t bytes) = 0;
  // Also of windows, and of an adjoint.
  virtual void Assign(Operand source, Matrix target) = 0;
  // The same for `count` windows, each so many bytes after the last.
  virtual void AssignEach(int64_t count, Matrix source, int64_t source_step, Matrix target,
                          int64_t target_step);
  // Says that all of this memory is about to be written, perhaps for the first time.
  virtual void Claim(void*, size_t) {}
  virtual void Zero(void* target, size_t bytes) = 0;
  // Runs task(0) ... task(count - 1), which touch disjoint results, in any order or at once.
  virtual void ForEach(int64_t count, const std::function<void(int64_t)>& task) = 0;

  // Whether the buffers lie in the host's memory, and a call's work is done as it returns.
  virtual bool OnHost() const = 0;

  // On a GPU, runs one of our kernels. The arguments must have its parameters' types.
  template <typename... Args>
  void Launch(const std::string& kernel, int64_t blocks, int threads, Args... args) {
    void* pointers[] = {&args...};
    LaunchPacked(kernel, blocks, threads, pointers);
  }

  // Calls kernel(i, lanes) for each i below `count`, in any order or at once.
  template <typename Kernel>
  void Map(int64_t count, const Kernel& kernel) {
    constexpr int kWarps = 4;
    if (OnHost()) {
      MapOnHost(count, kernel);
    } else if (count > 0) {
      Launch(Kernel::kName, (count + kWarps - 1) / kWarps, 32 * kWarps, kernel, count);
    }
  }

  // c = alpha a b + beta c
  virtual void Gemm(double alpha, Operand a, Operand b, double beta, Matrix c) = 0;
  // The same on a part of c, if the device has a faster way than its BLAS's that is as accurate.
  // Gemm tries it too. Neither does so unless `fused` is set. Unless the last argument is true, it
  // may drop entries that are far below the largest of their row of a, or column of b.
  virtual bool FusedGemm(double, Operand, Operand, double, Matrix, Trapezoid, bool) {
    return false;
  }
  bool fused = false;
  // Does Gemm for the block c of the result that begins at this row and column.
  using Product = std::function<void(int64_t row, int64_t col, Matrix c)>;
  // With 1 or 3 `terms`, single-precision factors may be rounded to 11 or 22 bits.
  virtual Product Multiplier(int terms, double alpha, Operand a, Operand b, double beta);
  // c += alpha a a^H, on one triangle
  virtual void Herk(double alpha, Operand a, bool lower, Matrix c) = 0;
  // b = alpha t^-1 b, or alpha b t^-1
  void Trsm(Side side, double alpha, Triangle t, Matrix b);
  // a = l l^H or u^H u, on that triangle
  virtual void Potrf(Matrix a, bool lower, int32_t* info) = 0;
  // The Schur complement, in place, of a leading tile of this order that Potrf has factored.
  Matrix Eliminate(Matrix a, bool lower, int64_t order);
  // LAPACK's factorizations, of a matrix with at least as many rows as columns
  virtual void Getrf(Matrix a, int64_t* pivots) = 0;
  virtual void Geqrf(Matrix a, void* tau) = 0;
  // Eigenvalues first, ..., first + count - 1 of a Hermitian matrix, which is destroyed, and their
  // vectors unless `vectors` is empty.
  virtual void Heevx(Matrix a, int64_t first, int64_t count, void* values, Matrix vectors,
                     int32_t* info) = 0;

  // Does the work of ChaseChain, if the device has room for the window on its chip.
  virtual bool ChaseOnChip(Type, const ChainWindow&) { return false; }

  // c = a b for each of `count` products. Each matrix begins where the last one's columns end.
  virtual void Products(int64_t count, Matrix a, Operand b, Matrix c);
  // Potrf, then b = a^-1 b, for each of `count` consecutive systems. `b` may be empty.
  virtual void Posv(int64_t count, Matrix a, Matrix b, int32_t* info);
  // log det(l l^H) for each of `count` factors. Where `info` is 0 or later, it becomes the first
  // diagonal entry that is not positive and finite: libraries let NaN and Inf through.
  virtual void LogDeterminant(int64_t count, Matrix l, void* logdet, int32_t* info) = 0;

 private:
  virtual void LaunchPacked(const std::string&, int64_t, int, void**) {}
  // Trsm splits a triangle down to this order, for so many right-hand sides, and then substitutes.
  virtual int64_t LargestTriangle(Type type, int64_t sides) const = 0;
  virtual void Substitute(Side side, double alpha, Triangle t, Matrix b) = 0;
};

// The backend for one call, which `peers` devices of this process make at about the same time.
// Each extension defines this for its platform.
std::unique_ptr<Backend> OpenBackend(ffi::Context& context, int64_t peers);

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_BACKEND_H_
