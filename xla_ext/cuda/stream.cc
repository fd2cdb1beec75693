#include "xla_ext/cuda/stream.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "xla_ext/cuda/panel.h"

namespace distlinalg {
namespace {

template <Kernels kernels>
constexpr const char* kPtx =
#include "xla_ext/cuda/kernels.ptx.inc"
    ;
template <>
constexpr const char* kPtx<Kernels::kHopper> =
#include "xla_ext/cuda/hopper.ptx.inc"
    ;

// A CUlibrary serves every GPU of the process.
template <Kernels kernels>
struct Library {
  Library() {
    DISTLINALG_CALL(Driver, cuLibraryLoadData, &library, kPtx<kernels>, nullptr, nullptr, 0,
                    nullptr, nullptr, 0);
  }
  CUlibrary library;
};

// Loaded on the current GPU, and allowed so many bytes of dynamic shared memory.
CUfunction Function(Kernels kernels, const char* name, int bytes = 0) {
  const CUlibrary library = kernels == Kernels::kHopper
                                ? Loaded<Library<Kernels::kHopper>>().library
                                : Loaded<Library<Kernels::kPortable>>().library;
  CUkernel kernel;
  CUfunction function;
  DISTLINALG_CALL(Driver, cuLibraryGetKernel, &kernel, library, name);
  DISTLINALG_CALL(Driver, cuKernelGetFunction, &function, kernel);
  if (bytes > 0)
    DISTLINALG_CALL(Driver, cuFuncSetAttribute, function,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  return function;
}

// Allowed more than the 8 blocks that every GPU with clusters has room for.
CUfunction ForClusters(const std::string& name) {
  const CUfunction function = Function(Kernels::kHopper, name.c_str());
  DISTLINALG_CALL(Driver, cuFuncSetAttribute, function,
                  CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  return function;
}

template <Kernels kernels>
void LoadAll() {
  const std::string_view text = kPtx<kernels>, entry = ".entry ";  // PTX has ".entry Name("
  for (size_t at = text.find(entry); at != text.npos; at = text.find(entry, at)) {
    at += entry.size();
    Function(kernels, std::string(text.substr(at, text.find('(', at) - at)).c_str());
  }
}

CUdeviceptr OnDevice(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

Stream::Stream(ffi::Context& context)
    : stream_(Unwrap(context.get<ffi::PlatformStream<CUstream>>())),
      scratch_(*ffi::CtxDecoding<ffi::ScratchAllocator>::Decode(context.api(), context.ctx(),
                                                                diagnostic_)) {}

void* Stream::Allocate(size_t bytes) {
  if (auto memory = scratch_.Allocate(std::max(bytes, kAlignment))) return *memory;
  throw Failure(ffi::ErrorCode::kResourceExhausted, "no room for ", bytes,
                " bytes of GPU workspace. Use more GPUs, or a smaller block_size.");
}

void Stream::Fill(void* target, unsigned char byte, size_t bytes) {
  DISTLINALG_CALL(Driver, cuMemsetD8Async, OnDevice(target), byte, bytes, stream_);
}

void Stream::Copy(void* target, const void* source, size_t bytes) {
  DISTLINALG_CALL(Driver, cuMemcpyDtoDAsync, OnDevice(target), OnDevice(source), bytes, stream_);
}

void Stream::CopyToHost(void* host, const void* source, size_t bytes) {
  DISTLINALG_CALL(Driver, cuMemcpyDtoHAsync, host, OnDevice(source), bytes, stream_);
  Wait();
}

void Stream::CopyFromHost(void* target, const void* host, size_t bytes) {
  DISTLINALG_CALL(Driver, cuMemcpyHtoDAsync, OnDevice(target), host, bytes, stream_);
}

void Stream::Wait() { DISTLINALG_CALL(Driver, cuStreamSynchronize, stream_); }

void Stream::LoadKernels() {
  LoadAll<Kernels::kPortable>();
  if (OnHopper()) LoadAll<Kernels::kHopper>();
}

bool Stream::OnHopper() { return Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) == 9; }

int Stream::Attribute(CUdevice_attribute attribute) {
  CUdevice device;
  int value;
  DISTLINALG_CALL(Driver, cuCtxGetDevice, &device);
  DISTLINALG_CALL(Driver, cuDeviceGetAttribute, &value, attribute, device);
  return value;
}

void Stream::LaunchTogether(const std::string& name, int64_t blocks, int threads, int bytes,
                            void* arg) {
  DISTLINALG_CALL(Driver, cuLaunchCooperativeKernel,
                  Function(Kernels::kPortable, name.c_str(), bytes), blocks, 1, 1, threads, 1, 1,
                  bytes, stream_, &arg);
}

int Stream::LargestCluster(const std::string& name, int threads) {
  const CUlaunchConfig config{kLargestCluster, 1, 1, static_cast<unsigned>(threads), 1, 1};
  int blocks;
  DISTLINALG_CALL(Driver, cuOccupancyMaxPotentialClusterSize, &blocks, ForClusters(name), &config);
  return std::min(blocks, kLargestCluster);
}

void Stream::LaunchCluster(const std::string& name, unsigned blocks, unsigned threads, void* arg) {
  CUlaunchAttribute shape{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  shape.value.clusterDim = {blocks, 1, 1};
  const CUlaunchConfig config{blocks, 1, 1, threads, 1, 1, 0, stream_, &shape, 1};
  DISTLINALG_CALL(Driver, cuLaunchKernelEx, &config, ForClusters(name), &arg, nullptr);
}

void Stream::LaunchPacked(const char* name, int64_t blocks, int threads, void** args,
                          Kernels kernels, int bytes) {
  DISTLINALG_CALL(Driver, cuLaunchKernel, Function(kernels, name, bytes), blocks, 1, 1, threads, 1,
                  1, bytes, stream_, args, nullptr);
}

}  // namespace distlinalg
