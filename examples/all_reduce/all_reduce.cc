// A third party's all-reduce, on the NCCL communicator that JAX already has.

#include "distlinalg/communicator.h"

namespace ffi = xla::ffi;

static ffi::Error AllReduce(ffi::Context context, ffi::Dictionary attributes,
                            ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> sum,
                            ffi::ResultBuffer<ffi::S32> word) {
  const auto found = distlinalg::GetCommunicator(context, attributes);
  if (found.has_error()) return found.error();
  const distlinalg::Communicator& communicator = found.value();
  // The sum does not need a barrier. This shows how to have one.
  if (ffi::Error error = communicator.Barrier(word->typed_data()); error.failure()) return error;

  constexpr int kFloat32 = 7, kSum = 0;  // as in nccl.h
  return distlinalg::CallNccl("ncclAllReduce", x.typed_data(), sum->typed_data(), x.element_count(),
                              kFloat32, kSum, communicator.nccl, communicator.stream);
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(Prepare, distlinalg::RequestCommunicator,
                              ffi::Ffi::BindPrepare().Ctx<ffi::Context>().Attrs());

XLA_FFI_DEFINE_HANDLER_SYMBOL(Execute, AllReduce,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::Context>()
                                  .Attrs()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::S32>>());
