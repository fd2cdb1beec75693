#include "xla_ext/cuda/stream.h"

#include <algorithm>
#include <string>
#include <string_view>

namespace distlinalg {
namespace {

constexpr char kPtx[] =
#include "xla_ext/cuda/kernels.ptx.inc"
    ;

// A CUlibrary serves every GPU of the process.
struct Kernels {
  Kernels() {
    DISTLINALG_CALL(Driver, cuLibraryLoadData, &library, kPtx, nullptr, nullptr, 0, nullptr,
                    nullptr, 0);
  }
  CUlibrary library;
};

CUkernel Kernel(const char* name) {
  CUkernel kernel;
  DISTLINALG_CALL(Driver, cuLibraryGetKernel, &kernel, Loaded<Kernels>().library, name);
  return kernel;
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
  const std::string_view text = kPtx, entry = ".entry ";  // PTX has ".entry Name("
  for (size_t at = text.find(entry); at != text.npos; at = text.find(entry, at)) {
    at += entry.size();
    const std::string name(text.substr(at, text.find('(', at) - at));
    CUfunction loaded;
    DISTLINALG_CALL(Driver, cuKernelGetFunction, &loaded, Kernel(name.c_str()));
  }
}

int Stream::Attribute(CUdevice_attribute attribute) {
  CUdevice device;
  int value;
  DISTLINALG_CALL(Driver, cuCtxGetDevice, &device);
  DISTLINALG_CALL(Driver, cuDeviceGetAttribute, &value, attribute, device);
  return value;
}

void Stream::LaunchTogether(const std::string& name, int64_t blocks, int threads, int bytes,
                            void* arg) {
  CUfunction function;
  DISTLINALG_CALL(Driver, cuKernelGetFunction, &function, Kernel(name.c_str()));
  DISTLINALG_CALL(Driver, cuFuncSetAttribute, function,
                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  DISTLINALG_CALL(Driver, cuLaunchCooperativeKernel, function, blocks, 1, 1, threads, 1, 1, bytes,
                  stream_, &arg);
}

void Stream::LaunchPacked(const char* name, int64_t blocks, int threads, void** args) {
  DISTLINALG_CALL(Driver, cuLaunchKernel, reinterpret_cast<CUfunction>(Kernel(name)), blocks, 1, 1,
                  threads, 1, 1, 0, stream_, args, nullptr);
}

}  // namespace distlinalg
