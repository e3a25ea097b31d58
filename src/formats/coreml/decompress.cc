// Turns Core ML's `constexpr_` operations into lazy tensors. The operations are defined in coremltools'
// iOS16/constexpr_ops.py and iOS18/compression.py.
#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "encodings/folded.h"
#include "encodings/transcode.h"
#include "formats/coreml/weights.h"
#include "io/sources.h"
#include "tensor/bit_packed.h"
#include "tensor/dequantization.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry::coreml {
namespace {

// The limit on Constant::steps. The longest chain of operations that coremltools makes has about a dozen. Without a
// limit, a chain that uses each result as two operands of the next operation would take exponential time to read.
constexpr uint32_t kMostSteps = 64;
constexpr uint64_t kLongestVector = 4096;

// The parameters that we know. An operation with any other is refused, since ignoring it might give wrong values.
constexpr std::string_view kParameters[] = {
    "axis",  "data",       "data_mask",    "indices",   "indices_mask",   "indices_nonzero_data",
    "lut",   "mask",       "nonzero_data", "offset",    "quantized_data", "scale",
    "shape", "source_val", "vector_axis",  "zero_point"};

// Packs a mask into bits. A mask that is stored inline in the program has a byte for each element.
Location packed_mask(const TensorDataPtr& mask) {
  const std::vector<uint8_t> values = Tensor("", mask).to_vector<uint8_t>();
  const uint64_t count = values.size();
  std::vector<std::byte> bits(ceil_div(count, 8));
  for (uint64_t i = 0; i < count; ++i) bits[i / 8] |= static_cast<std::byte>(values[i] != 0 ? 1 << i % 8 : 0);
  return {memory_source(std::move(bits)), 0};
}

bool same_bits(const Location& a, const Location& b, uint64_t count) {
  constexpr uint64_t kStep = 256 << 10;
  if (a.source == b.source && a.offset == b.offset) return true;
  for (uint64_t done = 0, size = ceil_div(count, 8); done < size; done += kStep) {
    const uint64_t step = std::min(kStep, size - done);
    if (read_string(*a.source, a.offset + done, step) != read_string(*b.source, b.offset + done, step)) return false;
  }
  return true;
}

// Unlike `cast`, this lets values overflow to infinity, as NumPy does.
TensorDataPtr rounded_to_half(const TensorDataPtr& floats) {
  return derived_view(floats, DType::kF16, [](const Box& box, std::span<const std::byte> in, std::span<std::byte> out) {
    transcode(DType::kF32, in.data(), element_count(box.shape), DType::kF16, out.data());
  });
}

class Decompression {
 public:
  Decompression(const Operands& operands, const std::string& what) : operands_(operands), what_(what) {}

  std::vector<Constant> run(std::string_view operation) const {
    for (const auto& [parameter, operand] : operands_) {
      if (std::ranges::count(kParameters, parameter) != 0) continue;
      fail<UnsupportedError>("{} has the parameter {}, which tensorferry does not know", what_, quote(parameter));
    }
    const bool old = operands_.contains("shape");  // Before iOS 18, indexes and masks were flat bytes.
    if (operation == "constexpr_affine_dequantize") return {affine()};
    if (operation == "constexpr_cast") {  // Its one output type is fp32.
      const Tensor widened = cast(Tensor("", numbers("source_val")), DType::kF32);
      return {made(widened.data(), type_by_name("fp32"), kCoreMlCast)};
    }
    if (operation == "constexpr_blockwise_shift_scale") return {blockwise(numbers("data"), "data")};
    if (operation == "constexpr_lut_to_dense")
      return {old ? old_palette() : palette(numbers("indices"), at("indices").type)};
    if (operation == "constexpr_sparse_to_dense")
      return {made(old ? old_sparse() : in_place("mask", "nonzero_data"), at("nonzero_data").type, kCoreMlSparse)};
    if (operation == "constexpr_lut_to_sparse") {
      const Constant dense = palette(in_place("indices_mask", "indices_nonzero_data"), at("indices_nonzero_data").type);
      return pruned(at("indices_mask"), dense);
    }
    if (operation == "constexpr_sparse_blockwise_shift_scale")
      return pruned(at("data_mask"), blockwise(in_place("data_mask", "nonzero_data"), "nonzero_data"));
    fail<UnsupportedError>("{} is made by {}, which tensorferry does not know", what_, quote(operation));
  }

 private:
  void require(bool sound, std::string_view fault) const {
    if (!sound) fail<FormatError>("{} {}", what_, fault);
  }

  const Constant& at(std::string_view parameter) const {
    const auto found = operands_.find(parameter);
    require(found != operands_.end(), fmt::format("has no {}", parameter));
    if (!found->second.data) throw UnsupportedError(found->second.unreadable);
    return found->second;
  }

  // Returns an operand's values, and refuses a type that f32 does not hold exactly.
  TensorDataPtr numbers(std::string_view parameter) const {
    const Constant& operand = at(parameter);
    if (operand.sparse_key || (operand.type->bits > 16 && operand.type->dtype != DType::kF32))
      fail<UnsupportedError>("{} has a kind of {} that tensorferry does not know", what_, parameter);
    return operand.data;
  }

  std::vector<int64_t> integers(std::string_view parameter) const {
    const Constant& operand = at(parameter);
    require(operand.stored && operand.stored->bits == 32 && !is_floating(operand.type->dtype) &&
                element_count(operand.data->shape()) <= kMaxRank,
            fmt::format("has no possible {}", parameter));
    return Tensor("", operand.data).to_vector<int64_t>();
  }

  size_t axis_of(std::string_view parameter, size_t rank) const {
    const std::vector<int64_t> axis = integers(parameter);
    const auto count = static_cast<int64_t>(rank);
    require(axis.size() == 1 && axis[0] >= -count && axis[0] < count, fmt::format("has no such {}", parameter));
    return static_cast<size_t>((axis[0] + count) % count);
  }

  Constant made(TensorDataPtr data, const ElementType* type, const EncodingSpec& encoding) const {
    require(checked_nbytes(data->shape(), DType::kF32).has_value(), "has an impossible shape");
    Constant result{.data = std::move(data), .type = type, .encoding = &encoding};
    for (const auto& [parameter, operand] : operands_) {
      if (parameter == "shape" || parameter.ends_with("axis")) continue;
      result.parts.insert(operand.parts.begin(), operand.parts.end());
      result.steps += operand.steps;
    }
    if (result.steps > kMostSteps)
      fail<UnsupportedError>("{} is made by a chain of over {} operations", what_, kMostSteps);
    return result;
  }

  void check_table(std::string_view parameter, const Shape& table, const Shape& values, size_t further_axes = 0) const {
    bool fits = table.size() == values.size() + further_axes;
    for (size_t axis = 0; fits && axis < values.size(); ++axis)
      fits = table[axis] != 0 && values[axis] % table[axis] == 0;
    require(fits, fmt::format("has a {} of shape {}, which does not fit {}", parameter, format_shape(table),
                              format_shape(values)));
  }

  // Returns scale * (codes - offset), rounded as coremltools rounds it: the codes are cast to the scale's dtype, and
  // NumPy computes each step in the wider dtype of its two operands. `scale` and `offset` must have the rank of
  // `codes`. `codes_type` and `offset_type` are the types that the program declares, since a computed operand may be
  // held as f32.
  Constant scaled(TensorDataPtr codes, Encoding codes_type, const TensorDataPtr& scale, const TensorDataPtr& offset,
                  Encoding offset_type, const EncodingSpec& encoding) const {
    using enum DType;
    const DType dtype = at("scale").type->dtype;
    const Shape shape = codes->shape();
    require(dtype == kF16 || dtype == kF32, "has a scale that is not fp16 or fp32");
    check_table("scale", scale->shape(), shape);
    if (dtype == kF16 && codes_type == kF32) codes = rounded_to_half(codes);
    Dequantization how{shape, unpacked_codes(codes)};
    if (offset) {
      check_table("offset", offset->shape(), shape);
      // The difference of two 8-bit integers is exact in f16, so it needs no rounding.
      const bool exact = codes_type.block_bytes() == 1 && offset_type.block_bytes() == 1;
      const DType precision = exact || offset_type == kF32 ? kF32 : dtype;
      how.steps.push_back(broadcast_step(ferry::Operation::kSubtract, offset, shape, precision));
    }
    how.steps.push_back(broadcast_step(ferry::Operation::kMultiply, scale, shape, dtype));
    return made(dequantized_view(std::move(how)), at("scale").type, encoding);
  }

  Constant blockwise(const TensorDataPtr& codes, std::string_view parameter) const {
    const TensorDataPtr offset = operands_.contains("offset") ? numbers("offset") : nullptr;
    return scaled(codes, at(parameter).type->dtype, numbers("scale"), offset,
                  offset ? at("offset").type->dtype : DType::kF32, kCoreMlBlockwise);
  }

  Constant affine() const {
    const TensorDataPtr codes = numbers("quantized_data");
    const auto along_axis = [&](std::string_view parameter) {
      const TensorDataPtr table = numbers(parameter);
      const uint64_t size = element_count(table->shape());
      Shape shape(codes->shape().size(), 1);
      const size_t axis = size == 1 ? 0 : axis_of("axis", shape.size());
      require(table->shape().size() <= 1 && (size == 1 || size == codes->shape()[axis]),
              fmt::format("has a {} that is neither one number nor one for each channel", parameter));
      if (size != 1) shape[axis] = size;
      return reshape_view(table, shape);
    };
    return scaled(codes, at("quantized_data").type->dtype, along_axis("scale"), along_axis("zero_point"),
                  at("zero_point").type->dtype, kCoreMlAffine);
  }

  Constant palette(const TensorDataPtr& indexes, const ElementType* index_type) const {
    const TensorDataPtr table = numbers("lut");
    const size_t rank = indexes->shape().size();
    check_table("palette", table->shape(), indexes->shape(), 2);
    const uint64_t vector = table->shape().back();
    require(rank > 0 && index_type->dtype == DType::kU8 && table->shape()[rank] == uint64_t{1} << index_type->bits,
            fmt::format("has {} indexes, and palettes of {}", index_type->name, table->shape()[rank]));
    require(vector > 0 && vector <= kLongestVector, "has palettes of impossible vectors");
    const size_t axis = vector == 1 ? 0 : axis_of("vector_axis", rank);
    require(saturating_mul(indexes->shape()[axis], vector) != kSaturated, "has an impossible shape");
    return made(palette_view(indexes, table, axis), at("lut").type, kCoreMlPalette);
  }

  Shape old_shape() const {
    const std::vector<int64_t> sizes = integers("shape");
    Shape shape(sizes.begin(), sizes.end());
    require(!shape.empty() && checked_nbytes(shape, DType::kF32), "has an impossible shape");
    return shape;
  }

  Location packed_bytes(std::string_view parameter, const Shape& shape, uint32_t bits) const {
    const Constant& bytes = at(parameter);
    require(bytes.stored && bytes.type->name == "uint8" &&
                element_count(bytes.data->shape()) == ceil_div(element_count(shape) * bits, 8),
            fmt::format("has too few or too many bytes in its {} for the shape {}", parameter, format_shape(shape)));
    return bytes.stored->location;
  }

  Constant old_palette() const {
    const TensorDataPtr table = numbers("lut");
    const uint64_t entries = element_count(table->shape());
    require(table->shape().size() == 1 && std::has_single_bit(entries) && entries > 1 && entries <= 256,
            "has a palette of an impossible size");
    const auto bits = static_cast<uint32_t>(std::countr_zero(entries));
    const Shape shape = old_shape();
    Shape table_shape(shape.size(), 1);
    table_shape.insert(table_shape.end(), {entries, 1});
    const TensorDataPtr indexes = bit_packed_data(shape, DType::kU8, bits, packed_bytes("indices", shape, bits));
    return made(palette_view(indexes, reshape_view(table, table_shape), 0), at("lut").type, kCoreMlPalette);
  }

  TensorDataPtr scattered(const Shape& shape, const Location& mask, std::string_view parameter) const {
    const TensorDataPtr values = numbers(parameter);
    require(values->shape().size() == 1, fmt::format("has {} of several axes", parameter));
    return bitmask_sparse_view(shape, mask, values, what_);
  }

  TensorDataPtr old_sparse() const {
    const Shape shape = old_shape();
    return scattered(shape, packed_bytes("mask", shape, 1), "nonzero_data");
  }

  // Returns the dense form of sparse operands: the values where the mask is set, and 0 elsewhere.
  TensorDataPtr in_place(std::string_view mask_parameter, std::string_view values_parameter) const {
    const Constant& mask = at(mask_parameter);
    const Constant& values = at(values_parameter);
    if (values.sparse_key && values.sparse_key == mask.sparse_key && values.data == values.sparse_key)
      return values.data;
    // coremltools may also give the next operation a copy of the mask.
    const Location bits = mask_bits(mask);
    const Shape& shape = mask.data->shape();
    if (values.kept_by && values.data->shape() == shape && same_bits(*values.kept_by, bits, element_count(shape)))
      return values.data;
    return scattered(shape, bits, values_parameter);
  }

  Location mask_bits(const Constant& mask) const {
    require(mask.type->bits == 1, "has a mask that is not of uint1");
    if (!mask.stored) fail<UnsupportedError>("{} has a mask that is computed, which tensorferry does not know", what_);
    return mask.stored->bits == 1 ? mask.stored->location : packed_mask(mask.data);
  }

  // Returns the two outputs of an operation on sparse data: the mask, and the dense values with 0 wherever the mask is
  // clear. If the values come from a palette whose entries are vectors, each bit of the mask covers a whole vector.
  std::vector<Constant> pruned(Constant mask, Constant values) const {
    if (mask.data->shape() != values.data->shape()) mask.stored.reset();
    if (mask.stored) values.kept_by = mask_bits(mask);
    const Shape shape = values.data->shape();
    values.data = dequantized_view(
        {shape, unpacked_codes(values.data), {broadcast_step(ferry::Operation::kMask, mask.data, shape)}});
    mask.sparse_key = values.sparse_key = values.data;
    return {std::move(mask), std::move(values)};
  }

  const Operands& operands_;
  const std::string& what_;
};

}  // namespace

std::vector<Constant> decompress(std::string_view operation, const Operands& operands, const std::string& what) {
  return Decompression(operands, what).run(operation);
}

}  // namespace ferry::coreml
