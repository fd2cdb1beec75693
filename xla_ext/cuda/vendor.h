// Every NVIDIA function that the extension calls. Types come from NVIDIA's headers and addresses
// from the libraries found at run time, so one binary serves CUDA 12 and 13.

#ifndef XLA_EXT_CUDA_VENDOR_H_
#define XLA_EXT_CUDA_VENDOR_H_

#include <cublas_v2.h>
#include <cuda.h>
#include <cusolverDn.h>
#include <cusolverMp.h>
#include <nccl.h>

#include "xla_ext/common/symbols.h"

// Declares a member with the name and type of a library's function. The headers rename some
// functions by macro (cuMemcpyDtoHAsync to cuMemcpyDtoHAsync_v2), hence the two steps.
#define DISTLINALG_QUOTE(name) #name
#define DISTLINALG_IMPORT(library, name) \
  decltype(&::name) name = Symbol<decltype(&::name)>(library, DISTLINALG_QUOTE(name))

// Calls such a member, and throws a Failure that names it unless it succeeds.
#define DISTLINALG_CALL(Table, function, ...) \
  Check(Loaded<Table>().function(__VA_ARGS__), #function)

namespace distlinalg {

struct Driver {
  DISTLINALG_IMPORT("cuda", cuEventCreate);
  DISTLINALG_IMPORT("cuda", cuEventRecord);
  DISTLINALG_IMPORT("cuda", cuGetErrorName);
  DISTLINALG_IMPORT("cuda", cuCtxGetDevice);
  DISTLINALG_IMPORT("cuda", cuDeviceGetAttribute);
  DISTLINALG_IMPORT("cuda", cuKernelGetFunction);
  DISTLINALG_IMPORT("cuda", cuLaunchCooperativeKernel);
  DISTLINALG_IMPORT("cuda", cuFuncSetAttribute);
  DISTLINALG_IMPORT("cuda", cuLaunchKernel);
  DISTLINALG_IMPORT("cuda", cuLaunchKernelEx);
  DISTLINALG_IMPORT("cuda", cuLibraryGetKernel);
  DISTLINALG_IMPORT("cuda", cuLibraryLoadData);
  DISTLINALG_IMPORT("cuda", cuMemcpyDtoDAsync);
  DISTLINALG_IMPORT("cuda", cuMemcpyDtoHAsync);
  DISTLINALG_IMPORT("cuda", cuMemcpyHtoDAsync);
  DISTLINALG_IMPORT("cuda", cuMemsetD8Async);
  DISTLINALG_IMPORT("cuda", cuOccupancyMaxPotentialClusterSize);
  DISTLINALG_IMPORT("cuda", cuStreamCreate);
  DISTLINALG_IMPORT("cuda", cuStreamSynchronize);
  DISTLINALG_IMPORT("cuda", cuStreamWaitEvent);
};

struct Cublas {
  using Handle = cublasHandle_t;
  using Op = cublasOperation_t;
  using Fill = cublasFillMode_t;
  using In = const void*;
  using Size = int64_t;

  using Gemm = cublasStatus_t (*)(Handle, Op, Op, Size, Size, Size, In, In, Size, In, Size, In,
                                  void*, Size);
  using Geam = cublasStatus_t (*)(Handle, Op, Op, Size, Size, In, In, Size, In, In, Size, void*,
                                  Size);
  using Herk = cublasStatus_t (*)(Handle, Fill, Op, Size, Size, In, In, Size, In, void*, Size);
  using Scal = cublasStatus_t (*)(Handle, Size, In, void*, Size);
  using Trsv = cublasStatus_t (*)(Handle, Fill, Op, cublasDiagType_t, Size, In, Size, void*, Size);
  using Trsm = cublasStatus_t (*)(Handle, cublasSideMode_t, Fill, Op, cublasDiagType_t, Size, Size,
                                  In, In, Size, void*, Size);
  using TrsmBatched = cublasStatus_t (*)(Handle, cublasSideMode_t, Fill, Op, cublasDiagType_t, Size,
                                         Size, In, In, Size, void*, Size, Size);

  DISTLINALG_IMPORT("cublas", cublasCreate);
  DISTLINALG_IMPORT("cublas", cublasGemmEx_64);
  DISTLINALG_IMPORT("cublas", cublasGemmStridedBatchedEx_64);
  DISTLINALG_IMPORT("cublas", cublasGetStatusName);
  DISTLINALG_IMPORT("cublas", cublasSetStream);
  PerType<Gemm> gemm = Symbols<Gemm>("cublas", "cublas{}gemm_v2_64", kUpperCase);
  PerType<Geam> geam = Symbols<Geam>("cublas", "cublas{}geam_64", kUpperCase);
  PerType<Herk> herk =
      Symbols<Herk>("cublas", "cublas{}_v2_64", {"Ssyrk", "Dsyrk", "Cherk", "Zherk"});
  // Of real numbers, for either type of a precision.
  PerType<Scal> scal = Symbols<Scal>("cublas", "cublas{}scal_v2_64", {"S", "D", "S", "D"});
  PerType<Trsv> trsv = Symbols<Trsv>("cublas", "cublas{}trsv_v2_64", kUpperCase);
  PerType<Trsm> trsm = Symbols<Trsm>("cublas", "cublas{}trsm_v2_64", kUpperCase);
  PerType<TrsmBatched> trsm_batched =
      Symbols<TrsmBatched>("cublas", "cublas{}trsmBatched_64", kUpperCase);
};

struct Cusolver {
  using PotrfBatched = cusolverStatus_t (*)(cusolverDnHandle_t, cublasFillMode_t, int, void*, int,
                                            int*, int);

  DISTLINALG_IMPORT("cusolver", cusolverDnCreate);
  DISTLINALG_IMPORT("cusolver", cusolverDnCreateParams);
  DISTLINALG_IMPORT("cusolver", cusolverDnSetStream);
  DISTLINALG_IMPORT("cusolver", cusolverDnXgeqrf);
  DISTLINALG_IMPORT("cusolver", cusolverDnXgeqrf_bufferSize);
  DISTLINALG_IMPORT("cusolver", cusolverDnXgetrf);
  DISTLINALG_IMPORT("cusolver", cusolverDnXgetrf_bufferSize);
  DISTLINALG_IMPORT("cusolver", cusolverDnXpotrf);
  DISTLINALG_IMPORT("cusolver", cusolverDnXpotrf_bufferSize);
  DISTLINALG_IMPORT("cusolver", cusolverDnXsyevdx);
  DISTLINALG_IMPORT("cusolver", cusolverDnXsyevdx_bufferSize);
  PerType<PotrfBatched> potrf_batched =
      Symbols<PotrfBatched>("cusolver", "cusolverDn{}potrfBatched", kUpperCase);
};

struct CusolverMp {
  DISTLINALG_IMPORT("cusolvermp", cusolverMpCreate);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpCreateDeviceGrid);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpCreateMatrixDesc);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpDestroyMatrixDesc);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpGeqrf);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpGeqrf_bufferSize);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpGetrf);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpGetrf_bufferSize);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpPotrf);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpPotrf_bufferSize);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpPotrs);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpPotrs_bufferSize);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpSetStream);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpSyevd);
  DISTLINALG_IMPORT("cusolvermp", cusolverMpSyevd_bufferSize);
};

inline cudaDataType DataType(Type type) {
  return PerType<cudaDataType>{CUDA_R_32F, CUDA_R_64F, CUDA_C_32F, CUDA_C_64F}[type];
}

void Check(CUresult status, const char* function);
void Check(cublasStatus_t status, const char* function);
void Check(cusolverStatus_t status, const char* function);

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_VENDOR_H_
