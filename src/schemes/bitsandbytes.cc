// Reads bitsandbytes' NF4, FP4 and int8 layers.
//
// The 4-bit codes run over the flattened weight, with the high nibble first. Under double quantization, each absmax is
// itself stored as a code.
//
//   4-bit value  = quant_map[code] * absmax[block]
//   coded absmax = nested_quant_map[code] * nested_absmax[block] + nested_offset
//   int8 value   = code * SCB[row] / 127
#include <cmath>

#include "base/arithmetic.h"
#include "encodings/folded.h"
#include "encodings/transcode.h"
#include "schemes/tables.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

constexpr PartName kNf4State = "*.quant_state.bitsandbytes__nf4";
constexpr PartName kFp4State = "*.quant_state.bitsandbytes__fp4";

uint64_t size_in(const Json& state, std::string_view key) {
  const int64_t size = integer_of(state.find(key)).value_or(0);
  if (size <= 0) fail<FormatError>("its quant_state has no {} above 0", key);
  return static_cast<uint64_t>(size);
}

Shape shape_in(const Json& state) {
  const Json* list = state.find("shape");
  if (list == nullptr || list->kind != Json::Kind::kArray) fail<FormatError>("its quant_state has no shape");
  Shape shape;
  for (const Json& size : list->items) shape.push_back(size.as_unsigned().value_or(0));
  if (!checked_nbytes(shape, DType::kF32) || element_count(shape) == 0)
    fail<FormatError>("its quant_state has the impossible shape {}", printable(first_code_points(list->dump(), 80)));
  return shape;
}

TensorDataPtr flat_floats(Layer& layer, PartName part, uint64_t count) {
  const Tensor& tensor = layer.require_floats(part);
  check_shape(tensor, {count});
  return tensor.data();
}

// Makes entry 8 of FP4's table -0. The stored table has +0 there, but bitsandbytes' CUDA kernel ignores the table, and
// decodes code 8 as the negative of code 0.
TensorDataPtr with_negative_zero(const TensorDataPtr& table) {
  return derived_view(
      table, DType::kF32,
      [stored = table->encoding()](const Box& box, std::span<const std::byte> in, std::span<std::byte> out) {
        transcode(stored, in.data(), box.shape[0], DType::kF32, out.data());
        const uint64_t place = 8 - box.start[0];
        auto* values = reinterpret_cast<float*>(out.data());
        if (place < box.shape[0] && values[place] == 0) values[place] = -0.0F;
      });
}

TensorDataPtr nested_scales(Layer& layer, const Json& state, uint64_t blocks) {
  const Tensor& codes = layer.require("*.absmax", {DType::kU8});
  check_shape(codes, {blocks});
  Dequantization how{{blocks}, {.stored = codes.data(), .table = flat_floats(layer, "*.nested_quant_map", 256)}};
  const uint64_t size = size_in(state, "nested_blocksize");
  const std::optional<double> offset = parse_number<double>(text_of(state.find("nested_offset")));
  if (!offset || !(std::abs(*offset) <= std::numeric_limits<float>::max()))
    fail<FormatError>("its quant_state has no finite nested_offset");
  how.steps = {group_step(Operation::kMultiply, flat_floats(layer, "*.nested_absmax", ceil_div(blocks, size)), size),
               constant_step(Operation::kAdd, static_cast<float>(*offset), how.shape)};
  return dequantized_view(std::move(how));
}

Decoded four_bits(Layer& layer) {
  const bool fp4 =
      layer.has(kFp4State) || (!layer.has(kNf4State) && layer.settings().text("bnb_4bit_quant_type") == "fp4");
  layer.recognize(fp4 ? "bitsandbytes FP4" : "bitsandbytes NF4");
  const Json state = layer.read_json(fp4 ? kFp4State : kNf4State);
  const Shape shape = shape_in(state);
  const uint64_t count = element_count(shape);

  // Any dtype is accepted, because the option bnb_4bit_quant_storage may label the packed bytes as floats.
  const Tensor& codes = layer.require("*");
  if (codes.nbytes() != ceil_div(count, 2) || codes.encoding().block_values() != 1) {
    fail<FormatError>("its codes take {}, but the shape {} calls for {}", count_of(codes.nbytes(), "byte"),
                      format_shape(shape), ceil_div(count, 2));
  }
  layer.set_shape(shape);
  const uint64_t size = size_in(state, "blocksize");
  const uint64_t blocks = ceil_div(count, size);
  const bool nested = state.find("nested_offset") != nullptr || layer.has("*.nested_absmax");
  const TensorDataPtr scales = nested ? nested_scales(layer, state, blocks) : flat_floats(layer, "*.absmax", blocks);
  const TensorDataPtr table = flat_floats(layer, "*.quant_map", 16);

  const TensorDataPtr values = dequantized_view({
      {count},
      {flat_view(codes.data()), 4, BitOrder::kHighNibbleFirst, DType::kU8, fp4 ? with_negative_zero(table) : table},
      {group_step(Operation::kMultiply, scales, size)},
  });
  return {fp4 ? kFp4 : kNf4,
          reshape_view(values, shape),
          {4, size, fmt::format("4-bit, groups of {}{}", size, nested ? ", double quantization" : "")}};
}

Decoded eight_bits(Layer& layer) {
  layer.recognize("bitsandbytes int8");
  const Tensor& codes = layer.require("*", {DType::kI8});
  check_rank(codes, 2, 2);
  layer.set_shape(codes.shape());
  if (layer.has("*_format")) {
    const Tensor& format = layer.require_integers("*_format");
    if (format.size() != 1 || format.to_vector<int64_t>()[0] != 0) layer.refuse("bitsandbytes int8 in a GPU's tiles");
  }
  const TensorDataPtr scales = reshape_view(flat_floats(layer, "SCB", codes.shape()[0]), {codes.shape()[0], 1});
  const Step rows = group_step(Operation::kMultiply, scales, codes.shape()[1]);
  return {kBnbInt8,
          dequantized_view({codes.shape(),
                            {.stored = codes.data(), .type = DType::kI8},
                            {rows, constant_step(Operation::kMultiply, 1.0F / 127, codes.shape())}}),
          scheme_of(8, rows, codes.shape())};
}

}  // namespace

std::optional<Decoded> fold_bitsandbytes(Layer& layer) {
  const auto is_declared = [&](DType codes) {
    return layer.name().ends_with("weight") && layer.has("*", {codes}) && layer.settings().method().starts_with("bits");
  };
  if (layer.has(kNf4State) || layer.has(kFp4State) || (layer.has("*.absmax") && layer.has("*.quant_map")) ||
      is_declared(DType::kU8)) {
    return four_bits(layer);
  }
  const bool has_wide_weight = layer.has("*") && !layer.has("*", {DType::kI8});
  if ((layer.has("SCB") && !has_wide_weight) || is_declared(DType::kI8)) return eight_bits(layer);
  return std::nullopt;
}

}  // namespace ferry::schemes
