#include "xla_ext/common/symbols.h"

#include <nanobind/nanobind.h>

namespace distlinalg {

namespace nb = nanobind;

void* Address(const char* library, const std::string& symbol) {
  nb::gil_scoped_acquire gil;
  try {
    nb::object find = nb::module_::import_("jax_plugins.distlinalg._native.libraries");
    return reinterpret_cast<void*>(
        nb::cast<uintptr_t>(find.attr("address")(library, symbol.c_str())));
  } catch (const nb::python_error& error) {
    throw Failure(ffi::ErrorCode::kFailedPrecondition, nb::str(error.value()).c_str());
  }
}

}  // namespace distlinalg
