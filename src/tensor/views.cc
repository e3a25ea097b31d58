#include "tensor/views.h"

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "encodings/spec.h"
#include "kernels/magnitude.h"
#include "kernels/reorder.h"

namespace ferry {
namespace {

// A view that turns each box into reads of one other tensor.
class View : public TensorData {
 public:
  View(TensorDataPtr base, Shape shape, Encoding encoding)
      : TensorData(std::move(shape), encoding), base_(std::move(base)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const final {
    const Box box = context.within.value_or(whole_box(shape()));
    ReadContext inner = context.for_part(element_count(box.shape) == 0 ? std::nullopt : bounds_of(box));
    inner.in_order = context.in_order && keeps_order();
    return std::make_unique<Reader>(*this, base_->open(inner));
  }
  void list_reads(const Box& box, ReadList& reads) const override {
    base_->list_reads(bounds_of(box).value_or(whole_box(base_->shape())), reads);
  }
  bool sequential() const final { return base_->sequential() && keeps_order(); }

 protected:
  const TensorDataPtr& base() const { return base_; }

  virtual void read(TensorReader& from, const Box& box, std::span<std::byte> out) const = 0;
  // Whether reading the view in row-major order also reads the base in row-major order.
  virtual bool keeps_order() const { return true; }
  // Returns a box of the base that holds everything that the nonempty `box` needs, or nothing for the whole base.
  virtual std::optional<Box> bounds_of(const Box& /*box*/) const { return std::nullopt; }

 private:
  class Reader final : public TensorReader {
   public:
    Reader(const View& view, std::unique_ptr<TensorReader> base) : view_(view), base_(std::move(base)) {}

    void read(const Box& box, std::span<std::byte> out) override {
      if (!out.empty()) view_.read(*base_, box, out);
    }
    void verify(const Poll& poll) override { base_->verify(poll); }

   private:
    const View& view_;
    std::unique_ptr<TensorReader> base_;
  };

  TensorDataPtr base_;
};

Shape shape_of(const std::vector<Range>& ranges) {
  Shape shape;
  for (const Range& range : ranges) shape.push_back(range.count);
  return shape;
}

// Whether a slice whose last axis takes the range `last` can keep the encoding of `whole`, and need not be decoded.
bool keeps_blocks(const TensorData& whole, const Range& last) {
  const uint64_t block = whole.encoding().block_values();
  if (!rows_hold_whole_blocks(whole.shape(), whole.encoding())) return false;
  return block == 1 || (last.step == 1 && last.start % block == 0 && last.count % block == 0);
}

class SliceView final : public View {
 public:
  SliceView(const TensorDataPtr& whole, std::vector<Range> ranges)
      : View(whole, shape_of(ranges), whole->encoding()), ranges_(std::move(ranges)) {}

  Shape piece_shape(const Shape& within, uint64_t max_values) const override {
    return base()->piece_shape(within, max_values);
  }

  // Rows that are far apart are listed one at a time, to skip the gaps. Rows that go backwards are listed about 1 MiB
  // at a time, so that they are fetched in the order in which they are read.
  void list_reads(const Box& box, ReadList& reads) const override {
    constexpr uint64_t kFar = 64 << 10;
    const uint64_t row_bytes = encoding().nbytes(element_count(base()->shape())) / base()->shape()[0];
    const int64_t step = ranges_[0].step;
    const uint64_t pitch = static_cast<uint64_t>(std::abs(step)) * row_bytes;
    const uint64_t rows = pitch - row_bytes > kFar ? 1 : step < 0 ? ceil_div(16 * kFar, pitch + 1) : box.shape[0];
    for (Box part = box; part.start[0] < box.start[0] + box.shape[0]; part.start[0] += rows) {
      part.shape[0] = std::min(rows, box.start[0] + box.shape[0] - part.start[0]);
      View::list_reads(part, reads);
    }
  }

  std::optional<Location> location() const override {
    std::optional<Location> whole = base()->location();
    if (!whole || ranges_.size() != 1 || ranges_[0].step != 1) return std::nullopt;
    return Location{whole->source, whole->offset + encoding().nbytes(ranges_[0].start)};
  }

 private:
  bool keeps_order() const override {
    return std::ranges::all_of(ranges_, [](const Range& range) { return range.step > 0; });
  }

  std::optional<Box> bounds_of(const Box& box) const override { return cover_of(box); }

  uint64_t position(size_t axis, uint64_t index) const {
    return ranges_[axis].start + index * static_cast<uint64_t>(ranges_[axis].step);
  }

  // Returns the "cover" of `box`: the smallest box of the base that holds all its elements.
  Box cover_of(const Box& box) const {
    Box cover = box;
    for (size_t axis = 0; axis < ranges_.size(); ++axis) {
      const uint64_t first = position(axis, box.start[axis]);
      const uint64_t last = position(axis, box.start[axis] + box.shape[axis] - 1);
      cover.start[axis] = std::min(first, last);
      cover.shape[axis] = std::max(first, last) + 1 - cover.start[axis];
    }
    return cover;
  }

  void read(TensorReader& from, const Box& box, std::span<std::byte> out) const override {
    constexpr uint64_t kMostValuesAtOnce = 256 << 10;
    constexpr uint64_t kAsCheapAsOne = 1024;  // Reading this many values costs no more than reading one.
    const Box cover = cover_of(box);
    bool in_place = true;
    bool skips_much = false;
    uint64_t stride = 1;
    for (size_t axis = ranges_.size(); axis-- > 0; stride *= base()->shape()[axis]) {
      if (box.shape[axis] == 1) continue;
      in_place = in_place && ranges_[axis].step == 1;
      skips_much = skips_much || static_cast<uint64_t>(std::abs(ranges_[axis].step) - 1) * stride > kAsCheapAsOne;
    }
    if (in_place) return from.read(cover, out);
    if (skips_much || element_count(cover.shape) > kMostValuesAtOnce) {
      return for_each_half(box, out, [&](const Box& half, std::span<std::byte> part) { read(from, half, part); });
    }

    const Scratch stored(encoding().nbytes(element_count(cover.shape)));
    from.read(cover, stored.bytes());
    pick(box, cover, stored.bytes().data(), out);
  }

  // Copies the elements of `box` to `out` from `in`, which holds all the elements of the cover.
  void pick(const Box& box, const Box& cover, const std::byte* in, std::span<std::byte> out) const {
    Shape shape = box.shape;
    std::vector<int64_t> strides(shape.size());
    uint64_t stride = 1;
    uint64_t first = 0;
    for (size_t axis = shape.size(); axis-- > 0; stride *= cover.shape[axis]) {
      first += (position(axis, box.start[axis]) - cover.start[axis]) * stride;
      strides[axis] = shape[axis] == 1 ? 0 : static_cast<int64_t>(encoding().nbytes(stride)) * ranges_[axis].step;
    }
    size_t width = encoding().block_bytes();
    if (encoding().block_values() > 1) {  // Quantized blocks are copied as plain bytes.
      shape.back() = encoding().nbytes(shape.back());
      strides.back() = 1;
      width = 1;
    }
    gather(in + encoding().nbytes(first), shape, strides, width, out.data());
  }

  std::vector<Range> ranges_;
};

class ReshapeView : public View {
 public:
  // `whole` is `origin`, or a form of it that is cheaper to read.
  ReshapeView(const TensorDataPtr& whole, Shape shape, TensorDataPtr origin)
      : View(whole, std::move(shape), whole->encoding()), origin_(std::move(origin)) {
    if (const auto* view = dynamic_cast<const ReshapeView*>(origin_.get())) origin_ = view->origin_;
  }

  // Returns the data that `data` is reshaped from, through any number of views, or else `data` itself.
  static const TensorData& origin_of(const TensorData& data) {
    const auto* view = dynamic_cast<const ReshapeView*>(&data);
    return view != nullptr ? *view->origin_ : data;
  }

  float scale() const override { return base()->scale(); }
  TensorDataPtr simplified() const override { return base(); }
  std::optional<Location> location() const override { return base()->location(); }

 private:
  std::optional<Box> bounds_of(const Box& box) const override {
    Shape last = box.start;
    for (size_t axis = 0; axis < last.size(); ++axis) last[axis] += box.shape[axis] - 1;
    const uint64_t from = flat_index(shape(), box.start);
    const uint64_t to = flat_index(shape(), last);
    Box bounds = whole_box(base()->shape());
    uint64_t stride = element_count(shape());
    for (size_t axis = 0; axis < bounds.shape.size(); ++axis) {
      const uint64_t size = bounds.shape[axis];
      stride /= size;
      bounds.start[axis] = from / stride % size;
      bounds.shape[axis] = to / stride % size + 1 - bounds.start[axis];
      if (bounds.shape[axis] > 1) break;
    }
    return bounds;
  }

  // Each contiguous run of the box is read as a few boxes of the base.
  void read(TensorReader& from, const Box& box, std::span<std::byte> out) const override {
    for_each_run(shape(), box, [&](uint64_t first, uint64_t count) {
      while (count > 0) {
        const Box part = first_box_of_run(base()->shape(), first, count);
        const uint64_t values = element_count(part.shape);
        from.read(part, out.first(encoding().nbytes(values)));
        out = out.subspan(encoding().nbytes(values));
        first += values;
        count -= values;
      }
    });
  }

  static Box first_box_of_run(const Shape& whole, uint64_t first, uint64_t count) {
    Box box = whole_box(whole);
    for (size_t axis = whole.size(); axis-- > 0;) {
      box.start[axis] = first % whole[axis];
      box.shape[axis] = std::clamp<uint64_t>(count, 1, whole[axis] - box.start[axis]);
      count = box.shape[axis] == whole[axis] ? count / whole[axis] : 0;
      first /= whole[axis];
    }
    return box;
  }

  TensorDataPtr origin_;
};

// A flat view that does not simplify back to its base, for a base that is as cheap to read in runs as in any other box.
class RunsView final : public ReshapeView {
 public:
  explicit RunsView(const TensorDataPtr& whole) : ReshapeView(whole, {element_count(whole->shape())}, whole) {}

  TensorDataPtr simplified() const override { return nullptr; }
};

class FoldedView final : public TensorData {
 public:
  FoldedView(const TensorDataPtr& values, Folded folded)
      : TensorData(values->shape(), values->encoding()), values_(values), folded_(std::move(folded)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override { return values_->open(context); }
  void list_reads(const Box& box, ReadList& reads) const override { values_->list_reads(box, reads); }
  TensorDataPtr simplified() const override { return std::make_shared<RunsView>(simplest(values_)); }
  std::optional<Folded> folded() const override { return folded_; }

 private:
  TensorDataPtr values_;
  Folded folded_;
};

// Decodes the blocks of a flat quantized tensor to f32.
class DecodedView final : public View {
 public:
  explicit DecodedView(const TensorDataPtr& flat) : View(flat, flat->shape(), DType::kF32) {}

 private:
  std::optional<Box> bounds_of(const Box& box) const override { return blocks_around(box); }

  Box blocks_around(const Box& box) const {
    const uint64_t block = base()->encoding().block_values();
    const uint64_t first = box.start[0] / block * block;
    return Box{{first}, {std::min(round_up(box.start[0] + box.shape[0], block), shape()[0]) - first}};
  }

  void read(TensorReader& from, const Box& box, std::span<std::byte> out) const override {
    constexpr uint64_t kStep = 4096;  // A multiple of every block size, and small enough for the first-level cache.
    const Encoding stored = base()->encoding();
    const uint64_t start = box.start[0];
    const uint64_t end = start + box.shape[0];
    const Box bounds = blocks_around(box);
    const uint64_t first = bounds.start[0];
    const uint64_t count = bounds.shape[0];
    const Scratch blocks(stored.nbytes(count));
    from.read(bounds, blocks.bytes());

    for (uint64_t done = 0; done < count; done += kStep) {
      const uint64_t size = std::min(kStep, count - done);
      const uint64_t at = first + done;
      const uint64_t from_value = std::max(at, start);
      const uint64_t wanted = std::min(at + size, end) - from_value;
      auto* place = reinterpret_cast<float*>(out.data()) + (from_value - start);
      alignas(64) float edge[kStep];
      float* values = wanted == size ? place : edge;
      stored.spec().decode(&blocks.bytes()[stored.nbytes(done)], size, values);
      if (base()->scale() != 1) multiply(values, size, base()->scale());
      if (values == edge) std::copy_n(edge + (from_value - at), wanted, place);
    }
  }
};

class DerivedView final : public View {
 public:
  DerivedView(const TensorDataPtr& from, DType dtype, Derive derive)
      : View(from, from->shape(), dtype), derive_(std::move(derive)) {}

  Shape piece_shape(const Shape& within, uint64_t max_values) const override {
    return base()->piece_shape(within, max_values);
  }

 private:
  std::optional<Box> bounds_of(const Box& box) const override { return box; }

  void read(TensorReader& from, const Box& box, std::span<std::byte> out) const override {
    const Scratch stored(base()->encoding().nbytes(element_count(box.shape)));
    from.read(box, stored.bytes());
    derive_(box, stored.bytes(), out);
  }

  Derive derive_;
};

// Returns the slice as one range of the flattened tensor, if the slice is contiguous.
std::optional<Range> as_one_run(const Shape& shape, const std::vector<Range>& ranges) {
  Range run{0, 1};
  uint64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (ranges[axis].count > 1 && (ranges[axis].step != 1 || run.count != stride)) return std::nullopt;
    run = {run.start + ranges[axis].start * stride, run.count * ranges[axis].count};
  }
  return run;
}

void normalize(std::vector<Range>& ranges) {
  for (Range& range : ranges) {
    if (range.count <= 1) range = {range.count == 0 ? 0 : range.start, range.count, 1};
  }
}

// Returns a slice that falls on block boundaries.
TensorDataPtr block_slice(const TensorDataPtr& base, std::vector<Range> ranges) {
  // A contiguous slice becomes one range of the flat base, so it is as cheap to read as the base, and can be mapped.
  const std::optional<Range> run = as_one_run(base->shape(), ranges);
  const TensorDataPtr flat = simplest(base);
  if (run && flat->shape().size() == 1) {
    return reshape_view(std::make_shared<SliceView>(flat, std::vector{*run}), shape_of(ranges));
  }
  return std::make_shared<SliceView>(base, std::move(ranges));
}

}  // namespace

TensorDataPtr slice_view(const TensorDataPtr& base, std::vector<Range> ranges) {
  if (ranges.empty()) return base;
  normalize(ranges);
  if (TensorDataPtr own = base->sliced(ranges)) return own;
  if (base->scale() != 1 || !keeps_blocks(*base, ranges.back()))
    return slice_view(decoded_view(base), std::move(ranges));
  return block_slice(base, std::move(ranges));
}

TensorDataPtr stored_slice_view(const TensorDataPtr& base, std::vector<Range> ranges) {
  normalize(ranges);
  if (keeps_blocks(*base, ranges.back()))
    return base->scale() == 1 ? slice_view(base, std::move(ranges)) : block_slice(base, std::move(ranges));
  // Blocks that run across rows stay whole in a contiguous slice that starts at a block, and ends at one or at the end.
  const std::optional<Range> run = as_one_run(base->shape(), ranges);
  const uint64_t block = base->encoding().block_values();
  if (!run || !spans_rows(base->encoding()) || run->start % block != 0) return nullptr;
  if (run->count % block != 0 && run->start + run->count != element_count(base->shape())) return nullptr;
  return reshape_view(std::make_shared<SliceView>(flat_view(base), std::vector{*run}), shape_of(ranges));
}

TensorDataPtr flat_view(const TensorDataPtr& base) {
  return reshape_view(simplest(base), {element_count(base->shape())});
}

TensorDataPtr decoded_view(const TensorDataPtr& base) {
  return reshape_view(std::make_shared<DecodedView>(flat_view(base)), base->shape());
}

TensorDataPtr reshape_view(const TensorDataPtr& base, Shape shape) {
  return shape == base->shape() ? base : std::make_shared<ReshapeView>(simplest(base), std::move(shape), base);
}

bool are_same_elements(const TensorData& a, const TensorData& b) {
  if (&ReshapeView::origin_of(a) == &ReshapeView::origin_of(b)) return true;
  const std::optional<Location> here = a.location();
  const std::optional<Location> there = b.location();
  return here && there && here->source == there->source && here->offset == there->offset &&
         a.encoding() == b.encoding() && a.scale() == b.scale() && element_count(a.shape()) == element_count(b.shape());
}

TensorDataPtr folded_view(const TensorDataPtr& values, Folded folded) {
  return std::make_shared<FoldedView>(values, std::move(folded));
}

TensorDataPtr reinterpreted(const TensorDataPtr& bytes, DType type) {
  if (bytes->encoding() != DType::kU8) return bytes;
  return derived_view(bytes, type, [](const Box& /*box*/, std::span<const std::byte> in, std::span<std::byte> out) {
    std::ranges::copy(in, out.begin());
  });
}

TensorDataPtr derived_view(const TensorDataPtr& base, DType dtype, Derive derive) {
  return std::make_shared<DerivedView>(base, dtype, std::move(derive));
}

}  // namespace ferry
