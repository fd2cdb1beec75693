#include "xla_ext/common/backend.h"

#include <algorithm>
#include <exception>
#include <vector>

#include "xla_ext/cuda/bulges.h"
#include "xla_ext/cuda/factor_panel.h"
#include "xla_ext/cuda/fused_product.h"
#include "xla_ext/cuda/handles.h"
#include "xla_ext/cuda/operands.h"
#include "xla_ext/cuda/pool.h"
#include "xla_ext/cuda/split_product.h"
#include "xla_ext/cuda/stream.h"

namespace distlinalg {
namespace {

// Above this order, one call for each matrix beats the batched routines.
constexpr int64_t kLargestBatchedOrder = 1024;
// Batched routines put the batch on a grid dimension that is limited to 16 bits.
constexpr int64_t kLongestBatch = 65535;

// Where our own kernels are faster than the libraries'.
constexpr int64_t kLargestOwnCholesky = 3072, kLeastNarrowSide = 1024, kManySides = 512;

bool OwnKernel(Type type, int64_t sides) {
  return Stream::OnHopper() || (!IsComplex(type) && sides >= kManySides);
}

int TensorOrder(Type type) { return Substitution::kTensorOrder / (IsComplex(type) ? 2 : 1); }

bool Narrow(const Operand& a, const Matrix& c) {
  const bool few = c.rows > 1 && c.rows <= NarrowProduct::kMostVectors && !a.adjoint;
  return few && !IsDouble(c.type) && std::min(c.cols, a.cols()) >= kLeastNarrowSide;
}

#define DISTLINALG_ROUTINE(name) \
  #name, Loaded<Cusolver>().name##_bufferSize, Loaded<Cusolver>().name

cublasFillMode_t Fill(bool lower) {
  return lower ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
}

cublasOperation_t Op(const Operand& a) {
  return !a.adjoint ? CUBLAS_OP_N : IsComplex(a.stored.type) ? CUBLAS_OP_C : CUBLAS_OP_T;
}

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(ffi::Context& context)
      : stream_(context), handles_(context), blas_(handles_->main.blas) {
    handles_->Begin(stream_.get());
  }

  ~CudaBackend() override { handles_->End(); }

  void CopyToHost(void* host, const void* source, size_t bytes) override {
    stream_.CopyToHost(host, source, bytes);
  }

  void CopyFromHost(void* target, const void* host, size_t bytes) override {
    stream_.CopyFromHost(target, host, bytes);
  }

  void* Allocate(size_t bytes) override { return stream_.Allocate(bytes); }

  void Copy(void* target, const void* source, size_t bytes) override {
    stream_.Copy(target, source, bytes);
  }

  void Assign(Operand source, Matrix target) override {
    const Matrix& from = source.stored;
    // cuBLAS would first clear the target.
    if (!source.adjoint) return AssignEach(1, from, 0, target, 0);
    DISTLINALG_CALL(Cublas, geam[from.type], blas_, Op(source), CUBLAS_OP_N, target.rows,
                    target.cols, Scalar(from.type, 1).get(), from.data, from.ld,
                    Scalar(from.type, 0).get(), target.data, target.ld, target.data, target.ld);
  }

  void AssignEach(int64_t count, Matrix source, int64_t source_step, Matrix target,
                  int64_t target_step) override {
    const int64_t word = sizeof(int32_t), words = SizeOf(source.type) / word;
    const int64_t rows = source.rows * words, stretches = (rows - 1) / kCopiedAtOnce + 1;
    stream_.Launch("CopyWindows", count * source.cols * stretches * kWarpSize, source.data,
                   source.ld * words, source_step / word, target.data, target.ld * words,
                   target_step / word, rows, source.cols, count);
  }

  bool OnHost() const override { return false; }

  void Zero(void* target, size_t bytes) override { stream_.Fill(target, 0, bytes); }

  void ForEach(int64_t count, const std::function<void(int64_t)>& task) override {
    for (const Lane& lane : handles_->side) lane.WaitFor(handles_->main);
    // Even after a failure, XLA's stream must wait for what is queued on its buffers.
    std::exception_ptr trouble;
    try {
      for (int64_t i = 0; i < count; ++i) {
        blas_ = handles_->side[i % handles_->side.size()].blas;
        task(i);
      }
    } catch (...) {
      trouble = std::current_exception();
    }
    blas_ = handles_->main.blas;
    for (const Lane& lane : handles_->side) handles_->main.WaitFor(lane);
    if (trouble) std::rethrow_exception(trouble);
  }

  bool FusedGemm(double alpha, Operand a, Operand b, double beta, Matrix c, Trapezoid part,
                 bool strict) override {
    // The side lanes of ForEach would share one workspace.
    if (!fused || blas_ != handles_->main.blas) return false;
    return FusedProduct(
        stream_, [&](size_t bytes) { return Workspace(bytes); }, alpha, a, b, beta, c, part,
        strict);
  }

  void Gemm(double alpha, Operand a, Operand b, double beta, Matrix c) override {
    // The side lanes of ForEach have streams of their own.
    if (Narrow(a, c) && blas_ == handles_->main.blas)
      return MultiplyNarrow(alpha, a.stored, b, beta, c);
    if (FusedGemm(alpha, a, b, beta, c, {}, true)) return;
    DISTLINALG_CALL(Cublas, gemm[c.type], blas_, Op(a), Op(b), c.rows, c.cols, a.cols(),
                    Scalar(c.type, alpha).get(), a.stored.data, a.stored.ld, b.stored.data,
                    b.stored.ld, Scalar(c.type, beta).get(), c.data, c.ld);
  }

  Product Multiplier(int terms, double alpha, Operand a, Operand b, double beta) override {
    if (terms == 0 || IsDouble(a.stored.type)) return Backend::Multiplier(0, alpha, a, b, beta);
    return
        [=, this, split = SplitProduct(stream_, terms, a, b)](int64_t row, int64_t col, Matrix c) {
          split.Block(blas_, alpha, row, col, beta, c);
        };
  }

  void Herk(double alpha, Operand a, bool lower, Matrix c) override {
    DISTLINALG_CALL(Cublas, herk[c.type], blas_, Fill(lower), Op(a), c.rows, a.cols(),
                    Scalar(c.type, alpha).get(), a.stored.data, a.stored.ld,
                    Scalar(c.type, 1).get(), c.data, c.ld);
  }

  int64_t LargestTriangle(Type type, int64_t sides) const override {
    if (!OwnKernel(type, sides)) return INT64_MAX;
    if (!Stream::OnHopper()) return Substitution::kOrder;
    const int tiles = FewSides::kMostBlocks / FewSides::Groups(sides);
    return std::max(TensorOrder(type), tiles * FewSides::kRows);
  }

  void Substitute(Side side, double alpha, Triangle t, Matrix b) override {
    const Matrix& a = t.matrix.stored;
    const bool left = side == Side::kLeft;
    const auto op = Op(t.matrix);
    const auto diagonal = t.unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
    // The vectors to solve for. On the right they are rows, and see the triangle transposed.
    const int64_t sides = left ? b.cols : b.rows, size = SizeOf(b.type);
    const int64_t entry = left ? 1 : b.ld, next = left ? b.ld : 1;
    const bool transposed = t.matrix.adjoint == left;
    if (OwnKernel(b.type, sides)) {
      const int64_t step = t.lower != transposed ? 1 : -1, first = step > 0 ? 0 : a.rows - 1;
      SubstituteOnChip(b.type, {.triangle = a.data + first * (a.ld + 1) * size,
                                .row_stride = step * (transposed ? a.ld : 1),
                                .col_stride = step * (transposed ? 1 : a.ld),
                                .order = static_cast<int>(a.rows),
                                .unit = t.unit,
                                .conjugate = t.matrix.adjoint,
                                .alpha = alpha,
                                .sides = b.data + first * entry * size,
                                .entry_stride = step * entry,
                                .side_stride = next,
                                .count = sides});
    } else if (alpha == 1 && sides == 1) {
      // No operation of BLAS conjugates a triangle alone, so the vector is conjugated, twice.
      auto conjugate = [&] {
        if (left || op != CUBLAS_OP_C) return;
        DISTLINALG_CALL(Cublas, scal[b.type], blas_, a.rows, Scalar(b.type, -1).get(),
                        b.data + size / 2, 2 * entry);
      };
      const auto form = left ? op : transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      conjugate();
      DISTLINALG_CALL(Cublas, trsv[b.type], blas_, Fill(t.lower), form, diagonal, a.rows, a.data,
                      a.ld, b.data, entry);
      conjugate();
    } else {
      DISTLINALG_CALL(Cublas, trsm[b.type], blas_, left ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT,
                      Fill(t.lower), op, diagonal, b.rows, b.cols, Scalar(b.type, alpha).get(),
                      a.data, a.ld, b.data, b.ld);
    }
  }

  void Potrf(Matrix a, bool lower, int32_t* info) override {
    if (!IsComplex(a.type) && a.rows <= 2 * kLargestOwnCholesky && Stream::OnHopper()) {
      const int64_t leaf = Substitution::kTensorOrder;
      const int64_t first =
          a.rows > kLargestOwnCholesky ? ((a.rows - 1) / (2 * leaf) + 1) * leaf : a.rows;
      Zero(info, sizeof(*info));
      FactorOnChip(a.Block(0, first, 0, first), lower, 0, info);
      if (first < a.rows) FactorOnChip(Eliminate(a, lower, first), lower, first, info);
      return;
    }
    const cudaDataType type = DataType(a.type);
    // cuSOLVER takes up to twice as long on the upper triangle.
    if (!lower) Flip(a);
    Solver(DISTLINALG_ROUTINE(cusolverDnXpotrf), info, CUBLAS_FILL_MODE_LOWER, a.rows, type, a.data,
           a.ld, type);
    if (!lower) Flip(a);
  }

  void Getrf(Matrix a, int64_t* pivots) override {
    if (PanelLu(*this, stream_, a, pivots)) return;
    const cudaDataType type = DataType(a.type);
    auto measure = [](auto solver, auto params, auto m, auto n, auto type, auto data, auto ld,
                      int64_t*, auto... rest) {
      return Loaded<Cusolver>().cusolverDnXgetrf_bufferSize(solver, params, m, n, type, data, ld,
                                                            rest...);
    };
    Solver("cusolverDnXgetrf", measure, Loaded<Cusolver>().cusolverDnXgetrf, UnreadInfo(), a.rows,
           a.cols, type, a.data, a.ld, pivots, type);
  }

  void Geqrf(Matrix a, void* tau) override {
    if (PanelQr(*this, stream_, a, tau)) return;
    const cudaDataType type = DataType(a.type);
    Solver(DISTLINALG_ROUTINE(cusolverDnXgeqrf), UnreadInfo(), a.rows, a.cols, type, a.data, a.ld,
           type, tau, type);
  }

  void Heevx(Matrix a, int64_t first, int64_t count, void* values, Matrix vectors,
             int32_t* info) override {
    const cudaDataType type = DataType(a.type), real = DataType(RealOf(a.type));
    const auto job = vectors.empty() ? CUSOLVER_EIG_MODE_NOVECTOR : CUSOLVER_EIG_MODE_VECTOR;
    double unused_bound = 0;
    int64_t found = 0;
    auto call = [&](auto routine, void* all, auto... rest) {
      Check(routine(handles_->solver, handles_->params, job, CUSOLVER_EIG_RANGE_I,
                    CUBLAS_FILL_MODE_LOWER, a.rows, type, a.data, a.ld, &unused_bound,
                    &unused_bound, first + 1, first + count, &found, real, all, type, rest...),
            "cusolverDnXsyevdx");
    };
    size_t device_bytes, host_bytes;
    call(Loaded<Cusolver>().cusolverDnXsyevdx_bufferSize, values, &device_bytes, &host_bytes);
    // It writes up to n eigenvalues, so they go behind the workspace.
    device_bytes += -device_bytes % kAlignment;
    char* workspace = static_cast<char*>(Workspace(device_bytes + a.rows * sizeof(double)));
    std::vector<char> host(host_bytes);
    call(Loaded<Cusolver>().cusolverDnXsyevdx, workspace + device_bytes, workspace, device_bytes,
         host.data(), host_bytes, info);
    Copy(values, workspace + device_bytes, count * SizeOf(RealOf(a.type)));
    if (!vectors.empty()) Copy(vectors.data, a.data, vectors.bytes());
    stream_.Wait();
    if (found != count) stream_.Fill(info, 1, sizeof(*info));
  }

  bool ChaseOnChip(Type type, const ChainWindow& window) override {
    return LaunchChain(stream_, type, window);
  }

  void Products(int64_t count, Matrix a, Operand b, Matrix c) override {
    const cudaDataType type = DataType(c.type);
    DISTLINALG_CALL(Cublas, cublasGemmStridedBatchedEx_64, blas_, CUBLAS_OP_N, Op(b), c.rows,
                    c.cols, a.cols, Scalar(c.type, 1).get(), a.data, type, a.ld, a.ld * a.cols,
                    b.stored.data, type, b.stored.ld, b.stored.ld * b.stored.cols,
                    Scalar(c.type, 0).get(), c.data, type, c.ld, c.ld * c.cols, count,
                    IsDouble(c.type) ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                    CUBLAS_GEMM_DEFAULT);
  }

  void Posv(int64_t count, Matrix a, Matrix b, int32_t* info) override {
    if (count == 1 || a.rows > kLargestBatchedOrder) return Backend::Posv(count, a, b, info);
    void* factors = stream_.Allocate(std::min(count, kLongestBatch) * sizeof(void*));
    void* sides = stream_.Allocate(std::min(count, kLongestBatch) * sizeof(void*));
    for (int64_t first = 0; first < count; first += kLongestBatch) {
      const int64_t size = std::min(count - first, kLongestBatch);
      stream_.Launch("FillPointers", size, factors, a.Member(first).data, a.bytes(), size);
      DISTLINALG_CALL(Cusolver, potrf_batched[a.type], handles_->solver, CUBLAS_FILL_MODE_LOWER,
                      a.rows, factors, a.ld, info + first, size);
      if (b.empty()) continue;
      stream_.Launch("FillPointers", size, sides, b.Member(first).data, b.bytes(), size);
      for (bool adjoint : {false, true}) {
        DISTLINALG_CALL(Cublas, trsm_batched[a.type], blas_, CUBLAS_SIDE_LEFT,
                        CUBLAS_FILL_MODE_LOWER, Op({a, adjoint}), CUBLAS_DIAG_NON_UNIT, b.rows,
                        b.cols, Scalar(a.type, 1).get(), factors, a.ld, sides, b.ld, size);
      }
    }
  }

  void LogDeterminant(int64_t count, Matrix l, void* logdet, int32_t* info) override {
    const int64_t reals = IsComplex(l.type) ? 2 : 1;
    stream_.Launch(IsDouble(l.type) ? "LogDeterminant64" : "LogDeterminant32", count * kWarpSize,
                   l.data, count, l.rows * l.cols * reals, l.rows, (l.ld + 1) * reals, logdet,
                   info);
  }

 private:
  void LaunchPacked(const std::string& kernel, int64_t blocks, int threads, void** args) override {
    stream_.LaunchPacked(kernel.c_str(), blocks, threads, args);
  }

  // Calls a cuSOLVER routine, with the workspaces that `measure` asks for.
  void Solver(const char* name, auto measure, auto routine, int32_t* info, auto... arguments) {
    size_t device_bytes, host_bytes;
    Check(measure(handles_->solver, handles_->params, arguments..., &device_bytes, &host_bytes),
          name);
    std::vector<char> host(host_bytes);
    Check(routine(handles_->solver, handles_->params, arguments..., Workspace(device_bytes),
                  device_bytes, host.data(), host_bytes, info),
          name);
    if (host_bytes > 0) stream_.Wait();
  }

  void SubstituteOnChip(Type type, Substitution p) {
    if (!Stream::OnHopper()) {
      return Launch(Typed("Substitute", type), (p.count - 1) / p.kThreads + 1, p.kThreads, p);
    }
    if (p.order > TensorOrder(type)) return SubstituteFewSides(type, {p});
    // Smaller blocks end sooner, while there is a multiprocessor for each.
    const bool few = p.count <= 16 * Stream::Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    few ? SubstituteOnTensorCores<16>(type, p) : SubstituteOnTensorCores<32>(type, p);
  }

  void SubstituteFewSides(Type type, FewSides p) {
    p.board = Workspace(p.BoardBytes());
    stream_.Fill(p.board, 0, p.BoardBytes());
    void* arguments[] = {&p};
    stream_.LaunchPacked(Typed("SubstituteFewSides", type).c_str(), p.Tiles() * p.Groups(p.count),
                         p.kThreads, arguments, Kernels::kHopper);
  }

  template <int kSides>
  void SubstituteOnTensorCores(Type type, Substitution p) {
    using Tile = SubstitutionTile<kSides>;
    const std::string name = "Substitute" + std::to_string(kSides) + "Sides";
    void* arguments[] = {&p};
    stream_.LaunchPacked(Typed(name.c_str(), type).c_str(), (p.count - 1) / kSides + 1,
                         Tile::kThreads, arguments, Kernels::kHopper, Tile::kCount * sizeof(Tile));
  }

  void FactorOnChip(Matrix a, bool lower, int rows_before, int32_t* info) {
    Cholesky p{a.data, a.ld, lower, static_cast<int>(a.rows), rows_before, info};
    p.board = Workspace(p.BoardBytes());
    stream_.Fill(p.board, 0xff, p.BoardBytes());
    void* arguments[] = {&p};
    stream_.LaunchPacked(Typed("FactorCholesky", a.type).c_str(), 1 + p.Before(p.Patches() - 1),
                         p.kThreads, arguments, Kernels::kHopper);
  }

  void MultiplyNarrow(double alpha, Matrix x, Operand a, double beta, Matrix y) {
    const NarrowProduct p{a.stored.data, x.data, y.data,
                          a.stored.ld,   x.ld,   y.ld,
                          y.cols,        x.cols, static_cast<int>(y.rows),
                          alpha,         beta};
    Launch(Typed(a.adjoint ? "MultiplyNarrowAdjoint" : "MultiplyNarrow", y.type),
           (p.rows - 1) / p.Outputs(a.adjoint) + 1, p.Threads(a.adjoint), p);
  }

  // a = a^H
  void Flip(Matrix a) {
    const int64_t tiles = (a.rows - 1) / kWarpSize + 1;
    Launch(Typed("Flip", a.type), tiles * tiles, kFlipThreads, a.data, a.rows, a.ld);
  }

  int32_t* UnreadInfo() { return static_cast<int32_t*>(stream_.Allocate(sizeof(int32_t))); }

  // One block serves the consecutive calls of a batch.
  void* Workspace(size_t bytes) {
    if (workspace_ == nullptr || bytes > workspace_bytes_) {
      workspace_ = stream_.Allocate(bytes);
      workspace_bytes_ = bytes;
    }
    return workspace_;
  }

  Stream stream_;
  Borrowed<Handles> handles_;
  cublasHandle_t blas_;
  void* workspace_ = nullptr;
  size_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Backend> OpenBackend(ffi::Context& context, int64_t) {
  return std::make_unique<CudaBackend>(context);
}

}  // namespace distlinalg
