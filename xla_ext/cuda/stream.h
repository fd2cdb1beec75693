// A handler's access to the GPU: XLA's stream, XLA's allocator, and our own kernels.

#ifndef XLA_EXT_CUDA_STREAM_H_
#define XLA_EXT_CUDA_STREAM_H_

#include "xla_ext/cuda/vendor.h"

namespace distlinalg {

inline constexpr int64_t kWarpSize = 32;
// XLA's allocators give this, though its FFI refuses a request for it.
inline constexpr size_t kAlignment = 256;

// The name of a kernel's instance for this type.
inline std::string Typed(const char* kernel, Type type) {
  return kernel + std::string(kUpperCase[type]);
}

enum class Kernels { kPortable, kHopper };  // of kernels.cu, and of hopper.cu

class Stream {
 public:
  explicit Stream(ffi::Context& context);

  CUstream get() const { return stream_; }

  // Memory from XLA's pool, for work that is queued on this stream before the handler returns.
  void* Allocate(size_t bytes);
  void Fill(void* target, unsigned char byte, size_t bytes);
  void Copy(void* target, const void* source, size_t bytes);
  void CopyToHost(void* host, const void* source, size_t bytes);
  // `host` may be freed at once: the driver stages pageable memory before it returns.
  void CopyFromHost(void* target, const void* host, size_t bytes);
  void Wait();

  // Loads every kernel on the current GPU. Otherwise the driver does so at its first launch, and
  // may then wait for the whole device.
  static void LoadKernels();
  // Runs at least `threads` threads. The arguments must have the kernel's parameter types.
  template <typename... Args>
  void Launch(const char* kernel, int64_t threads, Args... args) {
    void* pointers[] = {&args...};
    LaunchPacked(kernel, (threads + kThreadsPerBlock - 1) / kThreadsPerBlock, kThreadsPerBlock,
                 pointers);
  }
  void LaunchPacked(const char* kernel, int64_t blocks, int threads, void** args,
                    Kernels kernels = Kernels::kPortable, int bytes = 0);

  // The same for blocks that wait for each other, and so must all run at once. There may be one to
  // each multiprocessor, with so many `bytes` of dynamic shared memory. The kernel has one
  // argument.
  void LaunchTogether(const std::string& kernel, int64_t blocks, int threads, int bytes, void* arg);

  // On Hopper: one cluster of blocks, which reach each other's shared memory.
  void LaunchCluster(const std::string& kernel, unsigned blocks, unsigned threads, void* arg);

  // Of the current GPU.
  static int LargestCluster(const std::string& kernel, int threads);
  static int Attribute(CUdevice_attribute attribute);
  static bool OnHopper();

 private:
  static constexpr int kThreadsPerBlock = 128;

  ffi::DiagnosticEngine diagnostic_;  // scratch_ keeps a reference
  CUstream stream_;
  ffi::ScratchAllocator scratch_;
};

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_STREAM_H_
