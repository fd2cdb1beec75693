// No numerical library is linked. Python finds each one, and hands over its functions' addresses.

#ifndef XLA_EXT_COMMON_SYMBOLS_H_
#define XLA_EXT_COMMON_SYMBOLS_H_

#include <atomic>
#include <string>

#include "xla_ext/common/matrix.h"

namespace distlinalg {

// Takes the GIL. Throws a Failure, with Python's message, if the library or symbol is missing.
void* Address(const char* library, const std::string& symbol);

template <typename Function>
Function Symbol(const char* library, const std::string& symbol) {
  return reinterpret_cast<Function>(Address(library, symbol));
}

inline constexpr PerType<const char*> kLowerCase = {"s", "d", "c", "z"};
inline constexpr PerType<const char*> kUpperCase = {"S", "D", "C", "Z"};

// The four functions whose names are `pattern` with "{}" replaced.
template <typename Function>
PerType<Function> Symbols(const char* library, const std::string& pattern,
                          const PerType<const char*>& names) {
  PerType<Function> functions;
  for (size_t i = 0; i < functions.values.size(); ++i) {
    std::string name = pattern;
    name.replace(name.find("{}"), 2, names.values[i]);
    functions.values[i] = Symbol<Function>(library, name);
  }
  return functions;
}

// The process's one `Table`, whose constructor looks its symbols up. Lowering builds it ahead of
// the first call, but a deserialized program reaches it from an XLA thread. No lock is held while
// it is built, since a lock held while waiting for the GIL can deadlock.
template <typename Table>
const Table& Loaded() {
  static std::atomic<const Table*> shared = nullptr;
  const Table* table = shared.load();
  if (table != nullptr) return *table;
  const Table* fresh = new Table();
  if (shared.compare_exchange_strong(table, fresh)) return *fresh;
  delete fresh;
  return *table;
}

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_SYMBOLS_H_
