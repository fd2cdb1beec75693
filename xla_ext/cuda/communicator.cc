#include "xla_ext/cuda/communicator.h"

#include <vector>

#include "xla/ffi/api/collectives_api.h"

namespace distlinalg {
namespace {

// XLA's own collectives use this id, so they and we share one communicator.
constexpr int64_t kCommunicationId = 0;

struct Collectives : ffi::internal::CollectivesExtensionBase<
                         ffi::internal::CommunicatorContextBase<ffi::internal::ErrorPolicy>> {
  // Minor versions only append fields, but jaxlib's default accepts its own version alone.
  static bool Support(int32_t major, int32_t minor) {
    return major == kMajorVersion && minor >= kMinorVersion;
  }
};

std::vector<std::vector<int64_t>> Groups(const ffi::Dictionary& attributes) {
  const auto ids = Attribute<ffi::Span<const int64_t>>(attributes, "groups");
  const auto size = Attribute<int64_t>(attributes, "group_size");
  Require(size > 0 && ids.size() > 0 && ids.size() % size == 0, ids.size(),
          " devices do not form groups of ", size);
  std::vector<std::vector<int64_t>> groups;
  for (auto id = ids.begin(); id != ids.end(); id += size) groups.emplace_back(id, id + size);
  return groups;
}

[[noreturn]] void NoCommunicator(const ffi::Error& error) {
  throw Failure(ffi::ErrorCode::kUnavailable, "XLA gave no NCCL communicator: ", error.message(),
                " NCCL_DEBUG=WARN prints the cause.");
}

}  // namespace

void RequestCommunicator(ffi::Context& context, const ffi::Dictionary& attributes) {
  const ffi::Error error = Decode<ffi::Extension<Collectives>>(context).RequestCommunicator(
      ffi::GroupMode::kFlattenedId, Groups(attributes), kCommunicationId);
  if (error.failure()) NoCommunicator(error);
}

Communicator::Communicator(ffi::Context& context, const ffi::Dictionary& attributes) {
  auto found = Decode<ffi::Extension<Collectives>>(context).GetCommunicator(
      ffi::GroupMode::kFlattenedId, Groups(attributes), kCommunicationId);
  if (found.has_error()) NoCommunicator(found.error());
  nccl = reinterpret_cast<ncclComm_t>(found.value());
  DISTLINALG_CALL(Nccl, ncclCommUserRank, nccl, &rank);
  DISTLINALG_CALL(Nccl, ncclCommCount, nccl, &size);
}

bool Communicator::All(bool mine, Stream& stream, void* word) const {
  if (size == 1) return mine;
  int32_t all;
  stream.Fill(word, mine, sizeof(all));
  DISTLINALG_CALL(Nccl, ncclAllReduce, word, word, 1, ncclInt32, ncclMin, nccl, stream.get());
  stream.CopyToHost(&all, word, sizeof(all));
  return all != 0;
}

}  // namespace distlinalg
