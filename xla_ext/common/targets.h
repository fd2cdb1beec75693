// The bindings of the handlers that every platform has.
//
// Exported programs hold the targets' names. A change to what a target takes or means needs a new
// version in its name, and the old one must stay.

#ifndef XLA_EXT_COMMON_TARGETS_H_
#define XLA_EXT_COMMON_TARGETS_H_

#include <nanobind/nanobind.h>

#include "xla/ffi/api/ffi.h"

namespace distlinalg {

namespace nb = nanobind;

inline nb::capsule Capsule(XLA_FFI_Handler* handler) {
  return nb::capsule(reinterpret_cast<void*>(handler));
}

// Each maps a target's name to its handler.
nb::dict TileTargets();
nb::dict BatchedTargets();

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_TARGETS_H_
