#include "xla_ext/cuda/vendor.h"

namespace distlinalg {
namespace {

constexpr char kDoctor[] = " Run `jax-distlinalg doctor` to check the installation.";

[[noreturn]] void OutOfMemory(const char* function) {
  throw Failure(ffi::ErrorCode::kResourceExhausted, function,
                " found no GPU memory outside JAX's pool. Lower XLA_CLIENT_MEM_FRACTION.");
}

}  // namespace

void Check(CUresult status, const char* function) {
  if (status == CUDA_SUCCESS) return;
  if (status == CUDA_ERROR_OUT_OF_MEMORY) OutOfMemory(function);
  const char* name = "an unknown error";
  Loaded<Driver>().cuGetErrorName(status, &name);
  throw Failure(ffi::ErrorCode::kInternal, function, " failed with ", name ? name : "", ".",
                kDoctor);
}

void Check(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) OutOfMemory(function);
  throw Failure(ffi::ErrorCode::kInternal, "cuBLAS: ", function, " failed with ",
                Loaded<Cublas>().cublasGetStatusName(status), ".", kDoctor);
}

void Check(cusolverStatus_t status, const char* function) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) OutOfMemory(function);
  throw Failure(ffi::ErrorCode::kInternal, function, " failed with cuSOLVER status ", status,
                ". CUSOLVERDN_LOG_LEVEL=1 and CUSOLVERMP_LOG_LEVEL=1 print the cause.", kDoctor);
}

}  // namespace distlinalg
