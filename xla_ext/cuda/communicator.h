// The NCCL communicator that XLA owns, through the FFI's public collectives extension.

#ifndef XLA_EXT_CUDA_COMMUNICATOR_H_
#define XLA_EXT_CUDA_COMMUNICATOR_H_

#include "xla_ext/cuda/stream.h"

namespace distlinalg {

// Both read two attributes of the call: `groups`, the flattened ids of the program's devices,
// group after group and each group in rank order, and `group_size`.

// For the prepare stage: has XLA create the communicator, or find the one that it has.
void RequestCommunicator(ffi::Context& context, const ffi::Dictionary& attributes);

// For the execute stage. XLA keeps ownership.
struct Communicator {
  Communicator(ffi::Context& context, const ffi::Dictionary& attributes);

  // Whether `mine` holds on every rank. `word` is 4 bytes of device memory. Waits for the stream.
  bool All(bool mine, Stream& stream, void* word) const;

  ncclComm_t nccl;
  int rank, size;
};

template <typename T>
T Attribute(const ffi::Dictionary& attributes, const char* name) {
  auto value = attributes.get<T>(name);
  Require(value.has_value(), "the attribute ", name, " is missing or has the wrong type");
  return value.value();
}

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_COMMUNICATOR_H_
