// A weight is a set of boxes, each of which is a slice of one tensor. A plain request has one box, a concatenation has
// one for each part, and a shard of a fused tensor has one for each section. Each box is read and converted by itself,
// so a part that has the weight's encoding is copied untouched, and the others are converted only once.
#include "load/weights_recipe.h"

#include <fmt/format.h>

#include <numeric>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "encodings/spec.h"
#include "tensor/pass.h"
#include "tensor/rearranged.h"
#include "tensor/views.h"

namespace ferry {
namespace {

// A slice of a stored tensor, and the box of the weight that it fills.
struct Cutout {
  const Tensor* stored;
  std::vector<Range> ranges;  // One for each axis.
  Box place;
};

// The cutouts of one part, or of several parts that have been joined, and the shape that they fill together.
struct Assembly {
  Shape shape;
  std::vector<Cutout> cutouts = {};
  std::vector<uint64_t> units = {};  // How many units each section had, if the part was divided among ranks.
};

Range shard_range(const Shard& shard, uint64_t length, std::string_view what) {
  if (shard.rank >= shard.ranks) fail<std::invalid_argument>("there is no rank {} among {}", shard.rank, shard.ranks);
  if (shard.granularity == 0 || length % shard.granularity != 0) {
    fail<std::invalid_argument>("{} has length {}, which is not a multiple of the shard's granularity, {}", what,
                                length, shard.granularity);
  }
  const uint64_t units = length / shard.granularity;
  const uint64_t each = units / shard.ranks;
  const uint64_t extra = units % shard.ranks;
  if (each == 0 && units != 0) {
    if (shard.replicate && shard.ranks % units == 0)
      return {shard.rank / (shard.ranks / units) * shard.granularity, shard.granularity};
    fail<std::invalid_argument>("{} has {} of {}, too few for {} ranks{}", what, count_of(units, "unit"),
                                shard.granularity, shard.ranks,
                                shard.ranks % units == 0 ? "; set `replicate` to let ranks share a unit" : "");
  }
  if (extra != 0 && !shard.uneven) {
    fail<std::invalid_argument>(
        "{} has {} units of {}, which {} ranks cannot share equally; set `uneven` to allow that", what, units,
        shard.granularity, shard.ranks);
  }
  return {(shard.rank * each + std::min(shard.rank, extra)) * shard.granularity,
          (each + (shard.rank < extra ? 1 : 0)) * shard.granularity};
}

// Parts that one shard divides must stay paired, as query heads are with their key and value heads. An uneven division
// keeps them so only if they have the same number of units. A part of one unit goes whole to every rank.
void check_shares_pair_up(std::string_view name, const Shard& shard, std::vector<uint64_t> units) {
  std::erase_if(units, [](uint64_t count) { return count <= 1; });
  const auto is_uneven = [&](uint64_t count) { return count > shard.ranks && count % shard.ranks != 0; };
  if (std::ranges::none_of(units, is_uneven) || std::ranges::min(units) == std::ranges::max(units)) return;
  fail<std::invalid_argument>(
      "the parts of {} have {} units, and uneven shares of those would not match one another; give each part a shard "
      "of its own, with a granularity that gives all the same number of units",
      quote(name), format_shape(units));
}

// Returns the rank's share of each section of a cutout, side by side.
Assembly shard_of(const Cutout& whole, const Shard& shard) {
  const Shape& shape = whole.place.shape;
  const size_t axis = shard.axis;
  const std::string name = quote(whole.stored->name());
  if (axis >= shape.size())
    fail<std::invalid_argument>("tensor {} has shape {}, and so no axis {}", name, format_shape(shape), axis);
  const std::vector<uint64_t> sections = shard.sections.empty() ? std::vector{shape[axis]} : shard.sections;
  if (std::accumulate(sections.begin(), sections.end(), uint64_t{0}, saturating_add) != shape[axis]) {
    fail<std::invalid_argument>("axis {} of tensor {} has length {}, which is not the sum of the sections {}", axis,
                                name, shape[axis], format_shape(sections));
  }

  const std::string what =
      fmt::format("{}axis {} of tensor {}", sections.size() > 1 ? "a section of " : "", axis, name);
  Assembly result{shape};
  result.shape[axis] = 0;
  uint64_t section_start = 0;
  for (const uint64_t length : sections) {
    const Range share = shard_range(shard, length, what);
    Cutout& cutout = result.cutouts.emplace_back(whole);
    Range& range = cutout.ranges[axis];
    range.start += (section_start + share.start) * static_cast<uint64_t>(range.step);
    range.count = cutout.place.shape[axis] = share.count;
    cutout.place.start[axis] = result.shape[axis];
    result.shape[axis] += share.count;
    section_start += length;
    result.units.push_back(length / shard.granularity);
  }
  check_shares_pair_up(whole.stored->name(), shard, result.units);
  return result;
}

Assembly assemble_part(const Tensor& stored, std::vector<Range> ranges, const std::optional<Shard>& shard) {
  const Shape shape = ranges.empty() ? stored.shape() : stored.slice(ranges).shape();
  while (ranges.size() < shape.size()) ranges.push_back({0, shape[ranges.size()]});
  const Cutout whole{&stored, std::move(ranges), whole_box(shape)};
  return shard ? shard_of(whole, *shard) : Assembly{shape, {whole}};
}

void add_first_axis(Assembly& part) {
  part.shape.insert(part.shape.begin(), 1);
  for (Cutout& cutout : part.cutouts) {
    cutout.place.start.insert(cutout.place.start.begin(), 0);
    cutout.place.shape.insert(cutout.place.shape.begin(), 1);
  }
}

Assembly join_parts(std::string_view name, std::vector<Assembly> parts, Joining joining) {
  if (joining.stacks) std::ranges::for_each(parts, add_first_axis);
  std::vector<NamedShape> shapes;
  shapes.reserve(parts.size());
  for (const Assembly& part : parts) shapes.push_back({part.cutouts[0].stored->name(), part.shape});
  Assembly whole{joined_shape(name, shapes, joining.axis)};
  uint64_t start = 0;
  for (Assembly& part : parts) {
    for (Cutout& cutout : part.cutouts) {
      cutout.place.start[joining.axis] += start;
      whole.cutouts.push_back(std::move(cutout));
    }
    start += part.shape[joining.axis];
  }
  return whole;
}

Encoding shared_encoding(std::string_view name, const std::vector<Cutout>& cutouts) {
  // An SBS file's f32 or bf16 with a scale is an encoding of its own, under the dtype's name.
  const auto describe = [](const Tensor& tensor) {
    return fmt::format("{} is {}{}", quote(tensor.name()), tensor.encoding().name(),
                       tensor.scale() != 1 ? " with a scale" : "");
  };
  const Tensor& first = *cutouts[0].stored;
  for (const Cutout& cutout : cutouts) {
    const Tensor& other = *cutout.stored;
    if (other.data()->encoding() == first.data()->encoding()) continue;
    fail<UnsupportedError>(
        "weight {} cannot be joined as it is stored, since {} and {}; set `as` to one encoding, or request the "
        "parts separately",
        quote(name), describe(first), describe(other));
  }
  return first.data()->encoding();
}

// Returns the scale that is left to the caller. A conversion applies a tensor's scale, and a copy does not. Only
// quantized tensors have scales, so a dtype leaves none.
float shared_scale(std::string_view name, const std::vector<Cutout>& cutouts, Encoding encoding) {
  const auto left = [&](const Tensor& tensor) { return tensor.encoding() == encoding ? tensor.scale() : 1; };
  const Tensor& first = *cutouts[0].stored;
  for (const Cutout& cutout : cutouts) {
    const Tensor& other = *cutout.stored;
    if (&other == &first || left(other) == left(first)) continue;
    fail<UnsupportedError>(
        "weight {} cannot be joined as {}, since {} has the scale {} and {} has {}; set `as` to a "
        "dtype, or request the parts separately",
        quote(name), encoding.name(), quote(first.name()), left(first), quote(other.name()), left(other));
  }
  return left(first);
}

bool is_whole(const Cutout& cutout) {
  return std::ranges::equal(cutout.ranges, cutout.stored->shape(), [](const Range& range, uint64_t length) {
    return range.count == length && (range.step == 1 || length <= 1);
  });
}

// Returns the cutout as a tensor that a pass can convert to `encoding`. If it is stored so, its bytes stay as they are.
Tensor tensor_of(const Cutout& cutout, Encoding encoding) {
  const Tensor& stored = *cutout.stored;
  if (stored.data()->encoding() != encoding) {
    const Tensor slice = is_whole(cutout) ? stored : stored.slice(cutout.ranges);
    return can_hold_shape(encoding, slice.shape()) ? slice : slice.reshape({slice.size()});
  }
  if (is_whole(cutout)) return stored;
  if (TensorDataPtr blocks = stored_slice_view(stored.data(), cutout.ranges)) return {stored.name(), std::move(blocks)};
  const Range& last = cutout.ranges.back();
  fail<UnsupportedError>(
      "tensor {} is {} of shape {}, and a slice of shape {} from column {} cuts through its blocks "
      "of {} values; cut between blocks, or set `as` to a dtype",
      quote(stored.name()), encoding.name(), format_shape(stored.shape()), format_shape(cutout.place.shape), last.start,
      encoding.block_values());
}

// Returns nothing if an edge of `box` falls inside a block of the weight.
std::optional<Scatter> scatter_for(const Box& box, const Shape& shape, Encoding encoding) {
  const uint64_t block = encoding.block_values();
  const uint64_t first = flat_index(shape, box.start);
  Scatter scatter{encoding.nbytes(first)};
  bool on_blocks = first % block == 0;
  uint64_t run = 1;
  uint64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (run == stride) {
      run *= box.shape[axis];
    } else if (box.shape[axis] > 1) {
      scatter.grid.push_back({box.shape[axis], encoding.nbytes(stride)});
      on_blocks = on_blocks && stride % block == 0;
    }
  }
  scatter.run = encoding.nbytes(run);
  return on_blocks && (run % block == 0 || first + run == stride) ? std::optional(scatter) : std::nullopt;
}

std::vector<uint64_t> key_of(const Archive& archive, const Cutout& cutout, Encoding encoding) {
  std::vector<uint64_t> key = {static_cast<uint64_t>(cutout.stored - &*archive.tensors.begin())};
  for (const Range& range : cutout.ranges)
    key.insert(key.end(), {range.start, range.count, range.count == 1 ? 1 : static_cast<uint64_t>(range.step)});
  key.push_back(reinterpret_cast<uintptr_t>(&encoding.spec()));
  return key;
}

void place_segment(std::string_view name, Segment& segment, const Box& box, const Shape& shape, Encoding encoding) {
  std::optional<Scatter> scatter = scatter_for(box, shape, encoding);
  if (!scatter) {
    fail<UnsupportedError>(
        "weight {} cannot be joined as {}, since the part from {}, of shape {}, would share a block of {} values with "
        "its neighbour; set `as` to a dtype",
        quote(name), encoding.name(), quote(segment.tensor.name()), format_shape(box.shape), encoding.block_values());
  }
  check_conversion(segment.tensor, encoding);
  if (needs_importance(encoding) && segment.tensor.encoding() != encoding) {
    fail<UnsupportedError>(
        "tensor {} cannot be loaded as {}, which needs an importance matrix; quantize the file first",
        quote(segment.tensor.name()), encoding.name());
  }
  segment.scatter = std::move(*scatter);
}

// A copied dtype of under a byte may have rows that do not fill whole bytes, as it may in a file.
void check_final_shape(std::string_view name, const WeightRecipe& recipe, const Shape& joined, bool copies_dtype) {
  const Encoding encoding = recipe.encoding;
  if (!checked_nbytes(recipe.shape, DType::kU8) || element_count(recipe.shape) != element_count(joined)) {
    fail<std::invalid_argument>("weight {} has shape {}, which is not of the same size as {}", quote(name),
                                format_shape(joined), format_shape(recipe.shape));
  }
  if (copies_dtype ? checked_nbytes(recipe.shape, encoding).has_value() : can_hold_shape(encoding, recipe.shape))
    return;
  fail<UnsupportedError>("weight {} has shape {}, but {} needs rows that are a multiple of {}", quote(name),
                         format_shape(recipe.shape), encoding.name(), encoding.block_values());
}

}  // namespace

Range Shard::range(uint64_t length) const { return shard_range(*this, length, "the axis"); }

uint64_t WeightRecipe::nbytes() const { return encoding.nbytes(element_count(shape)); }

std::string WeightRecipe::key() const {
  std::string text;
  for (const auto& [tensor, source, scatter] : segments) {
    text += fmt::format("{} at {} {}", fmt::join(source, " "), scatter.first, scatter.run);
    for (const auto& [count, pitch] : scatter.grid) text += fmt::format(" {} {}", count, pitch);
    text += ';';
  }
  return text;
}

std::optional<Location> WeightRecipe::location() const {
  std::optional<Location> start;
  for (const auto& [tensor, source, scatter] : segments) {
    const std::optional<Location> own = tensor.data()->location();
    if (!own || tensor.encoding() != encoding || !scatter.grid.empty()) return std::nullopt;
    if (!start) start = own;
    if (own->source != start->source || own->offset != start->offset + scatter.first) return std::nullopt;
  }
  return start;
}

WeightRecipe make_recipe(const Archive& archive, std::string_view name, const std::vector<WeightPart>& parts,
                         std::optional<Joining> joining, const WeightRequest& request) {
  std::vector<Assembly> assemblies;
  std::vector<uint64_t> units;
  for (const WeightPart& part : parts) {
    const Tensor& stored = archive.at(part.name);
    check_conversion(stored, stored.data()->encoding());
    assemblies.push_back(assemble_part(stored, part.slice.empty() ? request.slice : part.slice,
                                       part.shard ? part.shard : request.shard));
    if (!part.shard) units.insert(units.end(), assemblies.back().units.begin(), assemblies.back().units.end());
  }
  if (request.shard) check_shares_pair_up(name, *request.shard, units);
  Assembly whole = joining ? join_parts(name, std::move(assemblies), *joining) : std::move(assemblies[0]);
  const Encoding encoding = request.as ? *request.as : shared_encoding(name, whole.cutouts);
  WeightRecipe recipe{request.shape.value_or(whole.shape), encoding, shared_scale(name, whole.cutouts, encoding)};
  const bool copies_dtype = !encoding.is_quantized() && whole.cutouts[0].stored->encoding() == encoding;

  // All parts are cut first, so that a cut inside a block is told as the cause, and not what follows from it.
  std::erase_if(whole.cutouts, [](const Cutout& cutout) { return element_count(cutout.place.shape) == 0; });
  for (const Cutout& cutout : whole.cutouts)
    recipe.segments.push_back({tensor_of(cutout, encoding), key_of(archive, cutout, encoding)});
  check_final_shape(name, recipe, whole.shape, copies_dtype);
  for (size_t i = 0; i < whole.cutouts.size(); ++i)
    place_segment(name, recipe.segments[i], whole.cutouts[i].place, whole.shape, encoding);
  return recipe;
}

}  // namespace ferry
