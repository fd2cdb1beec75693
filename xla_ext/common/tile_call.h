// The operands of a tile kernel: windows on a device's buffers, of which it overwrites the last.
//
// A call with an empty window does nothing. A buffer with no entries stands for the last one, which
// XLA would copy if it were passed twice. If the last has none either, the result starts as zeros.
//
// A "window" target takes its buffers, and then 32-bit scalars. Its attribute `ranges` describes
// the rows and the columns of each window in turn, as a Range. Those are worked out on the host, so
// that one compiled loop serves every step and every rank. The attribute `steps` is that of
// replay.h, or 0 if the scalars depend on data.
//
// A "tile" target, which exported programs hold, takes a vector of indices and then its buffers.
// The vector has (first row, rows, first column, columns) for each window, and then any more
// indices.

#ifndef XLA_EXT_COMMON_TILE_CALL_H_
#define XLA_EXT_COMMON_TILE_CALL_H_

#include <vector>

#include "xla_ext/common/backend.h"
#include "xla_ext/common/replay.h"

namespace distlinalg {

// A rank's tiles among the global tiles lo, ..., hi - 1 of a block-cyclic dimension.
struct Range {
  // A scalar's number and a constant to add to it. The number -1 stands for zero.
  struct Term {
    int64_t scalar, constant;
  };

  Term lo, hi, me, condition;   // It is empty if the condition is zero.
  int64_t block, parts, group;  // With no parts, it is all of a dimension of `block` entries.
  int64_t origin;               // the local entry at which the buffer begins
};

// Consecutive rows or columns of a buffer.
struct Extent {
  int64_t start, size;
  // If they are tiles: their order, the first one's global number, and the step to the next.
  int64_t block = 0, first = 0, stride = 0;
};

struct Window {
  Matrix matrix;  // the column-major view, which is the transpose
  Extent rows, cols;
};

class TileCall {
 public:
  // `replay` is null for a "tile" target.
  TileCall(Backend& backend, const ffi::Context& context, Replay* replay, size_t buffers,
           ffi::RemainingArgs args, ffi::RemainingRets rets, ffi::Dictionary attributes);

  Backend& backend;

  // The windows, in the order of the buffers.
  const Window& operator[](size_t i) const { return windows_[i]; }
  // The same for a kernel that must know where the global diagonal runs through the window.
  Window InTiles(size_t i);
  // The whole buffer of a window.
  Matrix Buffer(size_t i) const { return buffers_[i]; }
  ffi::AnyBuffer Result(size_t i) const { return *Unwrap(rets_.get<ffi::AnyBuffer>(i)); }

  template <typename T>
  T Get(const char* name) const {
    return Attribute<T>(attributes_, name);
  }
  // The scalar that this attribute names, or 0.
  int64_t Scalar(const char* name) const { return Evaluate(Range::Term{Get<int64_t>(name), 0}); }
  bool Has(const char* name) const { return attributes_.contains(name); }

  // For a product, the `terms` of Backend::Multiplier. On a GPU a split product reads its factors
  // before it writes, so they may overlap its result.
  int Terms();
  bool Overlaps() const { return overlap_; }
  // Checks what is left, and clears a new result unless the kernel `fills` its window.
  void Begin(bool fills = false);

 private:
  int64_t Index();
  Extent Evaluate(const Range& range) const;
  int64_t Evaluate(Range::Term term) const;

  const bool by_ranges_;
  ffi::RemainingRets rets_;
  ffi::Dictionary attributes_;
  Scalars scalars_;
  size_t next_ = 0;
  std::vector<Matrix> buffers_;
  std::vector<Window> windows_;
  bool fresh_, overlap_ = false, split_ = false;
};

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_TILE_CALL_H_
