#include "schemes/tables.h"

#include <bit>

#include "base/arithmetic.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

using Block = std::array<uint64_t, 2>;

constexpr Block kUsualBlock = {kUsualSide, kUsualSide};

// Returns the group size if `columns` and `groups` settle it without the config. A group size is a power of two, or
// rarely another divisor of `columns`. If a different size of each kind would fit, the result is empty.
std::optional<uint64_t> evident_group_size(uint64_t columns, uint64_t groups) {
  if (groups == 1) return columns;
  const uint64_t least = ceil_div(columns, groups);
  const bool power_fits = ceil_div(columns, std::bit_ceil(least)) == groups;
  if (columns % groups != 0) return power_fits ? std::optional(std::bit_ceil(least)) : std::nullopt;
  return !power_fits || std::has_single_bit(least) ? std::optional(least) : std::nullopt;
}

// Returns the table's shape, with axes of size 1 added or dropped so that it has the weight's rank.
Shape aligned_shape(Shape table, const Shape& shape) {
  if (element_count(table) == 1) table.clear();
  if (shape.size() == 2 && table.size() == 4 && table[1] == 1 && table[3] == 1)
    return {table[0], table[2]};  // ModelOpt stores block scales as [rows, 1, columns, 1].
  while (table.size() > shape.size() && table.back() == 1) table.pop_back();
  table.resize(std::max(table.size(), shape.size()), 1);
  return table;
}

// Returns the block shape that cuts a matrix of shape `size` into a grid of shape `entries`, or nothing if no block
// shape, or more than one, fits.
std::optional<Block> block_of(Layer& layer, const Tensor& part, Block size, Block entries) {
  const auto fits = [&](const Block& block) {
    return ceil_div(size[0], block[0]) == entries[0] && ceil_div(size[1], block[1]) == entries[1];
  };
  const std::set<Block>& declared = layer.settings().blocks();
  if (const auto found = std::ranges::find_if(declared, fits); found != declared.end() && part.shape().size() > 1) {
    if (std::ranges::count_if(declared, fits) > 1 && entries != Block{1, 1}) return std::nullopt;
    if (*found != kUsualBlock || entries[0] == size[0]) layer.rely_on_settings();
    return *found;
  }
  if (entries == Block{1, 1}) return size;
  if (entries[0] == size[0]) return Block{1, group_size(layer, part, size[1], entries[1])};
  if (entries == Block{1, size[1]}) return Block{size[0], 1};
  for (const uint64_t side : {kUsualSide, uint64_t{64}, uint64_t{32}, uint64_t{256}}) {
    // If the blocks at the edges are cut short, many block sizes give the same grid, so only kUsualSide is assumed
    // then.
    const bool is_likely = side == kUsualSide || (size[0] % side == 0 && size[1] % side == 0);
    if (declared.empty() && part.shape().size() > 1 && is_likely && fits({side, side})) return Block{side, side};
  }
  return std::nullopt;
}

}  // namespace

std::optional<uint64_t> find_group_size(Layer& layer, uint64_t columns, uint64_t groups) {
  const std::optional<uint64_t> evident = evident_group_size(columns, groups);
  std::vector<uint64_t> fitting;
  for (const uint64_t size : layer.settings().group_sizes()) {
    if (ceil_div(columns, size) == groups) fitting.push_back(std::min(size, columns));
  }
  if (fitting.size() != 1) return evident;
  if (fitting[0] != evident) layer.rely_on_settings();
  return fitting[0];
}

uint64_t group_size(Layer& layer, const Tensor& scales, uint64_t columns, uint64_t groups) {
  if (const std::optional<uint64_t> size = find_group_size(layer, columns, groups)) return *size;
  fail<FormatError>("its part {} has {} for {} columns, and the config has no one group_size that fits",
                    quote(scales.name()), count_of(groups, "group"), columns);
}

Step step_from(Layer& layer, Operation operation, const Tensor& part, const Shape& shape) {
  const Shape entries = aligned_shape(part.shape(), shape);
  const size_t rank = shape.size();
  Step step{operation, reshape_view(part.data(), entries), shape};
  if (operation == Operation::kMultiply && part.encoding() == DType::kU8)
    step.table = reinterpreted(step.table, DType::kF8E8M0);

  bool fits = entries.size() == rank;
  for (size_t axis = 0; fits && axis < (rank == 1 ? 1 : rank - 2); ++axis) {
    fits = entries[axis] == shape[axis] || entries[axis] == 1;
    step.block[axis] = shape[axis] / std::min(entries[axis], shape[axis]);
  }
  if (fits && rank > 1) {
    const auto block =
        block_of(layer, part, {shape[rank - 2], shape[rank - 1]}, {entries[rank - 2], entries[rank - 1]});
    fits = block.has_value();
    if (block) std::ranges::copy(*block, step.block.end() - 2);
  }
  if (fits) return step;
  fail<FormatError>("its part {} has shape {}, which fits neither the weight's, {}, nor a block size of the config",
                    quote(part.name()), format_shape(part.shape()), format_shape(shape));
}

Step constant_step(Operation operation, float operand, const Shape& shape) {
  return {operation, Tensor::from_vector("", Shape(shape.size(), 1), std::vector{operand}).data(), shape};
}

Step group_step(Operation operation, TensorDataPtr table, uint64_t size) {
  Shape block(table->shape().size(), 1);
  block.back() = size;
  return {operation, std::move(table), std::move(block)};
}

void take_group_index(Layer& layer, PartName part, uint64_t group_count, Dequantization& how) {
  if (!layer.has(part) && !(group_count > 1 && layer.settings().all_act_order())) return;
  const Tensor& groups = layer.require_integers(part);
  check_shape(groups, {how.shape.back()});
  how.group_index = groups.data();
  how.group_index_name = fmt::format("layer {} ({}): {}", quote(layer.name()), layer.layout(), quote(groups.name()));
}

Scheme scheme_of(uint32_t bits, const Step& scales, const Shape& shape, std::string_view remarks) {
  const uint64_t columns = scales.block.back();
  const uint64_t rows = shape.size() > 1 ? scales.block[shape.size() - 2] : 1;
  std::string sharing = fmt::format("blocks of {} x {}", rows, columns);
  if (rows == 1) sharing = columns == shape.back() ? "per channel" : fmt::format("groups of {}", columns);
  if (shape.size() > 1 && rows == shape[shape.size() - 2] && columns == shape.back())
    sharing = element_count(scales.table->shape()) == 1 ? "per tensor" : "per matrix";
  return {bits, columns, fmt::format("{}-bit, {}{}{}", bits, sharing, remarks.empty() ? "" : ", ", remarks)};
}

}  // namespace ferry::schemes
