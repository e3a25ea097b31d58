// To read a range of the view, we look up where each of its runs lies in the source tensors, or "parts", and sort the
// runs by that place. Runs that are neighbours in a part are then fetched with one read, and copied to their places in
// the output.
#include "tensor/rearranged.h"

#include <algorithm>
#include <functional>
#include <mutex>
#include <numeric>
#include <tuple>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/scratch.h"
#include "tensor/runs.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry {
namespace {

// Where a value of the view lies in a part, and how many values are contiguous in both from there on.
struct RunOfPart {
  size_t part;
  uint64_t from;
  uint64_t count;
};

struct Arrangement {
  std::vector<Tensor> parts;  // They all have one encoding, and the view uses each of their values once.
  uint64_t granule;           // The length of every whole run is a multiple of this number.
  std::function<RunOfPart(uint64_t position)> place_of;
};

// A range of values that is contiguous both in a part and in the view.
struct Stretch {
  size_t part;
  uint64_t from;  // The start in the part.
  uint64_t to;    // The start in the box that is being read.
  uint64_t count;
};

// A part is open only from its first read until it has been read whole, since a reader may hold megabytes, and a stack
// of experts has many parts.
class RearrangedReader final : public TensorReader {
 public:
  RearrangedReader(const Arrangement& how, const ReadContext& context)
      : how_(how), encoding_(how.parts[0].data()->encoding()), context_(context.for_part()), parts_(how.parts.size()) {}

  void read(const Box& box, std::span<std::byte> out) override {
    const std::vector<Stretch> stretches = stretches_of(box.start[0], box.shape[0]);
    for (size_t first = 0, end = 0; first < stretches.size(); first = end) {
      for (++end; end < stretches.size() && follows(stretches[end - 1], stretches[end]);) ++end;
      read_neighbours(std::span(stretches).subspan(first, end - first), out.data());
    }
  }

  void verify(const Poll& poll) override {
    for (const Part& part : parts_) {
      if (part.reader) part.reader->verify(poll);
    }
  }

 private:
  struct Part {
    std::mutex mutex;
    std::shared_ptr<const RunReader> reader;
    uint64_t values_read = 0;
  };

  static bool follows(const Stretch& a, const Stretch& b) { return a.part == b.part && a.from + a.count == b.from; }

  // Returns the stretches that make up a range of the view, in the order in which they are stored.
  std::vector<Stretch> stretches_of(uint64_t first, uint64_t count) const {
    std::vector<Stretch> stretches;
    for (uint64_t done = 0; done < count; done += stretches.back().count) {
      const RunOfPart place = how_.place_of(first + done);
      stretches.push_back({place.part, place.from, done, std::min(place.count, count - done)});
    }
    std::ranges::sort(stretches, {}, [](const Stretch& stretch) { return std::tuple(stretch.part, stretch.from); });
    return stretches;
  }

  void read_neighbours(std::span<const Stretch> stretches, std::byte* out) {
    const Stretch& first = stretches.front();
    const uint64_t count = stretches.back().from + stretches.back().count - first.from;
    if (stretches.size() == 1) return read_part(first.part, first.from, count, out + encoding_.nbytes(first.to));
    const Scratch stored(encoding_.nbytes(count));
    read_part(first.part, first.from, count, stored.bytes().data());
    for (const Stretch& stretch : stretches) {
      std::copy_n(&stored.bytes()[encoding_.nbytes(stretch.from - first.from)], encoding_.nbytes(stretch.count),
                  out + encoding_.nbytes(stretch.to));
    }
  }

  void read_part(size_t index, uint64_t first, uint64_t count, std::byte* out) {
    Part& part = parts_[index];
    std::unique_lock lock(part.mutex);
    if (!part.reader)
      part.reader = std::make_shared<RunReader>(how_.parts[index], context_, RunReader::Options{.keeps_blocks = true});
    const std::shared_ptr<const RunReader> reader = part.reader;
    lock.unlock();
    reader->read_elements(first, count, out);

    lock.lock();
    part.values_read += count;
    if (part.values_read != how_.parts[index].size() * (context_.twice ? 2 : 1) || parts_.size() == 1) return;
    part.reader = nullptr;
    reader->verify(context_.poll);
  }

  const Arrangement& how_;
  Encoding encoding_;
  ReadContext context_;
  std::vector<Part> parts_;
};

// Returns the number of values from one index along `axis` to the next.
uint64_t stride_of(const Shape& shape, size_t axis) {
  return element_count({shape.begin() + static_cast<ptrdiff_t>(axis) + 1, shape.end()});
}

Tensor rearranged(std::string name, Arrangement how, Shape shape) {
  const Encoding first = how.parts[0].encoding();
  const bool alike = std::ranges::all_of(how.parts, [&](const Tensor& part) {
    return part.encoding() == first && part.scale() == 1 && how.granule % part.data()->encoding().block_values() == 0;
  });
  const bool folded = alike && how.parts[0].data()->folded();
  uint64_t nbytes = 0;
  for (Tensor& part : how.parts) {
    nbytes += part.nbytes();
    if (!alike) part = cast(part, DType::kF32);
  }
  const Shape flat = {element_count(shape)};
  const auto open = [how](const ReadContext& context) { return std::make_unique<RearrangedReader>(how, context); };
  const auto list_reads = [parts = how.parts, flat](const Box& box, ReadList& reads) {
    if (box.shape != flat) return;
    for (const Tensor& part : parts) list_all_reads(*part.data(), reads);
  };
  const TensorDataPtr view =
      reshape_view(computed_data(flat, how.parts[0].data()->encoding(), open, list_reads), std::move(shape));
  return {std::move(name), folded ? folded_view(view, {first, nbytes}) : view};
}

}  // namespace

Tensor interleaved(std::string name, std::vector<Tensor> parts, uint64_t run, Shape shape) {
  const auto place_of = [run, count = parts.size()](uint64_t position) {
    const uint64_t index = position / run;
    return RunOfPart{index % count, index / count * run + position % run, run - position % run};
  };
  return rearranged(std::move(name), {std::move(parts), run, place_of}, std::move(shape));
}

Shape joined_shape(std::string_view name, std::span<const NamedShape> parts, size_t axis) {
  if (parts.empty()) fail<std::invalid_argument>("{} has no parts to join", quote(name));
  const NamedShape& first = parts[0];
  if (axis >= first.shape.size()) {
    fail<std::invalid_argument>("{} cannot be joined along axis {}, since {} has shape {}", quote(name), axis,
                                quote(first.name), format_shape(first.shape));
  }
  Shape shape = first.shape;
  uint64_t length = 0;
  for (const NamedShape& part : parts) {
    if (part.shape.size() == shape.size()) shape[axis] = part.shape[axis];
    if (part.shape != shape) {
      fail<std::invalid_argument>("{} cannot be joined along axis {}, since {} has shape {} and {} has {}", quote(name),
                                  axis, quote(first.name), format_shape(first.shape), quote(part.name),
                                  format_shape(part.shape));
    }
    length = saturating_add(length, shape[axis]);
  }
  shape[axis] = length;
  if (!checked_nbytes(shape, DType::kU8))
    fail<std::invalid_argument>("{} would have the impossible shape {}", quote(name), format_shape(shape));
  return shape;
}

Tensor concatenated(std::vector<Tensor> parts, size_t axis) {
  std::string name = parts[0].name();
  Shape shape = parts[0].shape();
  const uint64_t stride = stride_of(shape, axis);
  // The view takes one run from each part in turn. `starts` has the place of each run within such a round.
  std::vector<uint64_t> starts = {0};
  uint64_t granule = 0;
  shape[axis] = 0;
  for (const Tensor& part : parts) {
    shape[axis] += part.shape()[axis];
    starts.push_back(shape[axis] * stride);
    granule = std::gcd(granule, starts.back());
  }
  const auto place_of = [starts](uint64_t position) {
    const uint64_t within = position % starts.back();
    const auto part = static_cast<size_t>(std::ranges::upper_bound(starts, within) - starts.begin() - 1);
    const uint64_t run = starts[part + 1] - starts[part];
    return RunOfPart{part, position / starts.back() * run + within - starts[part], starts[part + 1] - within};
  };
  return rearranged(std::move(name), {std::move(parts), granule, place_of}, std::move(shape));
}

Tensor regrouped(const Tensor& tensor, size_t axis, uint64_t outer, uint64_t inner, uint64_t run) {
  const uint64_t values = run * stride_of(tensor.shape(), axis);
  const auto place_of = [=](uint64_t position) {
    const uint64_t index = position / values;
    const uint64_t within = index % (outer * inner);
    const uint64_t stored = index - within + within % outer * inner + within / outer;
    return RunOfPart{0, stored * values + position % values, values - position % values};
  };
  return rearranged(tensor.name(), {{tensor}, values, place_of}, tensor.shape());
}

}  // namespace ferry
