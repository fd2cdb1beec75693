#include "xla_ext/common/tile_call.h"

#include <cstring>

namespace distlinalg {
namespace {

bool Meet(const Extent& a, const Extent& b) {
  return std::max(a.start, b.start) < std::min(a.start + a.size, b.start + b.size);
}

Scalars Read(Backend& backend, const ffi::RemainingArgs& args, size_t first, size_t last) {
  Scalars values;
  for (size_t i = first; i < last; ++i) {
    const auto buffer = Unwrap(args.get<ffi::AnyBuffer>(i));
    Require(buffer.element_type() == ffi::S32, "indices must be 32-bit integers");
    const size_t known = values.size();
    values.resize(known + buffer.element_count());
    backend.CopyToHost(values.data() + known, buffer.untyped_data(), buffer.size_bytes());
  }
  return values;
}

}  // namespace

TileCall::TileCall(Backend& backend, const ffi::Context& context, Replay* replay, size_t buffers,
                   ffi::RemainingArgs args, ffi::RemainingRets rets, ffi::Dictionary attributes)
    : backend(backend), by_ranges_(replay != nullptr), rets_(rets), attributes_(attributes) {
  Require(args.size() >= buffers + !by_ranges_, "too few operands: ", args.size());
  backend.fused = Has("fused") && Get<bool>("fused");
  auto buffer = [&](size_t i) { return Unwrap(args.get<ffi::AnyBuffer>(i + !by_ranges_)); };
  auto result = Unwrap(rets.get<ffi::AnyBuffer>(0));
  const Matrix target = Single(*result);
  fresh_ = by_ranges_ && buffer(buffers - 1).element_count() == 0;
  if (!fresh_) Overwrite(backend, buffer(buffers - 1), result);

  std::vector<Range> ranges(2 * buffers);
  if (by_ranges_) {
    const auto given = Get<ffi::Span<const int64_t>>("ranges");
    Require(given.size() * sizeof(int64_t) == ranges.size() * sizeof(Range), "ranges do not fit");
    std::memcpy(ranges.data(), given.begin(), ranges.size() * sizeof(Range));
    const auto read = [&] { return Read(backend, args, buffers, args.size()); };
    const int64_t steps = Get<int64_t>("steps");
    scalars_ = steps > 0 ? replay->Next(context, steps, read) : read();
    // So tests on CPUs notice a call whose scalars are wrongly said to repeat.
    Require(!backend.OnHost() || scalars_ == read(), "a call's scalars have left their cycle");
  } else {
    scalars_ = Read(backend, args, 0, 1);
  }

  auto extent = [&](size_t i) {
    return by_ranges_ ? Evaluate(ranges[i]) : Extent{Index(), Index()};
  };
  for (size_t i = 0; i < buffers; ++i) {
    Require(TypeOf(buffer(i)) == target.type, "the matrices of a call differ in type");
    const bool own = i + 1 < buffers && buffer(i).element_count() > 0;
    const Matrix& whole = buffers_.emplace_back(own ? Single(buffer(i)) : target);
    const Extent rows = extent(2 * i), cols = extent(2 * i + 1);
    windows_.push_back({whole.Block(cols.start, cols.size, rows.start, rows.size), rows, cols});
  }
  for (size_t i = 0; i + 1 < buffers; ++i) {
    const Window &a = windows_[i], &b = windows_.back();
    overlap_ |= buffer(i).element_count() == 0 && Meet(a.rows, b.rows) && Meet(a.cols, b.cols);
  }
}

int64_t TileCall::Index() {
  Require(next_ < scalars_.size(), "too few window indices: ", scalars_.size());
  return scalars_[next_++];
}

int64_t TileCall::Evaluate(Range::Term term) const {
  Require(term.scalar >= -1 && term.scalar < std::ssize(scalars_), "a range names no scalar");
  Require(term.constant == static_cast<int32_t>(term.constant), "a range is past 32-bit numbers");
  return term.constant + (term.scalar < 0 ? 0 : scalars_[term.scalar]);
}

Extent TileCall::Evaluate(const Range& range) const {
  const auto [block, parts, group, origin] =
      std::array{range.block, range.parts, range.group, range.origin};
  if (parts == 0) return {0, block};
  for (int64_t size : {block, parts, group, origin + 1}) {
    Require(size > 0 && size <= INT32_MAX, "a range's sizes must be positive 32-bit numbers");
  }
  const int64_t me = Evaluate(range.me), round = group * parts;
  Require(me >= 0 && me < parts, "a rank lies outside its grid");
  auto before = [&](int64_t k) {
    return k / round * group + std::clamp<int64_t>(k % round - me * group, 0, group);
  };
  const int64_t lo = before(Evaluate(range.lo)), hi = before(Evaluate(range.hi));
  const int64_t size = Evaluate(range.condition) == 0 ? 0 : (hi - lo) * block;
  if (group > 1) return {lo * block - origin, size};
  return {lo * block - origin, size, block, lo * parts + me, parts};
}

Window TileCall::InTiles(size_t i) {
  Window window = windows_[i];
  for (auto [extent, stride] :
       {std::pair{&window.rows, "row_stride"}, {&window.cols, "col_stride"}}) {
    if (!by_ranges_) {
      *extent = {extent->start, extent->size, Get<int64_t>("block"), Index(), Get<int64_t>(stride)};
    }
    for (int64_t size : {extent->block, extent->stride}) {
      Require(size > 0 && size <= INT32_MAX, "block and strides must be positive 32-bit numbers");
    }
    Require(window.matrix.empty() ||
                (extent->size % extent->block == 0 && extent->block == window.rows.block),
            "the window is not whole tiles");
  }
  return window;
}

int TileCall::Terms() {
  const int64_t terms = by_ranges_ ? Scalar("terms") : next_ < scalars_.size() ? Index() : 0;
  Require(terms == 0 || terms == 1 || terms == 3, "a product takes 0, 1 or 3 terms");
  split_ = terms > 0;
  return terms;
}

void TileCall::Begin(bool fills) {
  Require(by_ranges_ || next_ == scalars_.size(), "too many window indices: ", scalars_.size());
  Require(split_ || !overlap_, "a window overlaps the one that is overwritten");
  const Matrix& target = buffers_.back();
  if (fresh_) backend.Claim(target.data, target.bytes());
  if (fresh_ && !(fills && windows_.back().matrix == target)) {
    backend.Zero(target.data, target.bytes());
  }
}

}  // namespace distlinalg
