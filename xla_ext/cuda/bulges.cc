#include "xla_ext/cuda/bulges.h"

#include "xla_ext/cuda/operands.h"

namespace distlinalg {

bool LaunchChain(Stream& stream, Type type, const ChainWindow& window) {
  ChainLaunch p{window};
  const Chain& c = p.chain;
  const int64_t size = SizeOf(WideOf(type)), bytes = size * p.order * p.Pitch();
  const int room = Stream::Attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  for (int i = 0; i < c.bulges; ++i) {
    if (c.First(i) < c.Stop(i)) p.steps = std::max(p.steps, c.Stop(i) - p.Column(i, 0));
  }
  const bool fits = c.bulges <= p.kMostBulges && bytes + 3 * size * p.kMostBulges <= room;
  if (!fits || p.steps == 0 || p.steps > p.order + 4 * c.bulges) return false;
  p.log = stream.Allocate(3 * size * c.bulges * p.steps);
  void* arguments[] = {&p};
  stream.LaunchPacked(Typed("ChaseInWindow", type).c_str(), 1, p.kThreads, arguments,
                      Kernels::kPortable, bytes);
  stream.LaunchPacked(Typed("AccumulateChain", type).c_str(), p.order, p.kMostBulges, arguments,
                      Kernels::kPortable, size * p.order);
  return true;
}

}  // namespace distlinalg
