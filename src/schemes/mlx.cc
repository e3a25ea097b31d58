// Reads MLX's layers. Each row of the u32 weight is a bit stream of codes. In the mode "affine", a value is
// `code * scale + bias`. The other modes (mxfp4, nvfp4 and mxfp8) have scales of one byte, and no biases.
#include "base/arithmetic.h"
#include "encodings/folded.h"
#include "schemes/e2m1.h"
#include "schemes/tables.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

// Returns the setting `key` from the layer's own entry in the config, or else from the model-wide settings, or 0 if
// neither has it.
uint64_t setting_of(const Layer& layer, const std::string& key) {
  const Json* own = layer.settings().find(layer.module());
  const Json* value = own != nullptr && own->find(key) != nullptr ? own->find(key) : layer.settings().find(key);
  return static_cast<uint64_t>(std::max<int64_t>(integer_of(value).value_or(0), 0));
}

Decoded affine(Layer& layer, const Tensor& codes, const Tensor& scales, uint64_t bits_per_group) {
  layer.rely_on_settings();
  const uint64_t size = setting_of(layer, "group_size");
  const uint64_t said_bits = setting_of(layer, "bits");
  if (size == 0 || said_bits == 0) {
    fail<FormatError>(R"(its shapes do not tell its bits, and no config.json does; add --quantization-config )"
                      R"('{{"bits": B, "group_size": G}}', where B x G is {})",
                      bits_per_group);
  }
  if (said_bits > 8 || saturating_mul(said_bits, size) != bits_per_group) {
    fail<FormatError>("the config says {} bits and groups of {}, but by its shapes a group takes {} bits", said_bits,
                      size, bits_per_group);
  }
  const auto bits = static_cast<uint32_t>(said_bits);
  Dequantization how{scales.shape(), {codes.data(), bits}};
  how.shape.back() *= size;
  layer.set_shape(how.shape);
  const Tensor& biases = layer.require_floats("biases");
  check_shape(biases, scales.shape());
  how.steps = {group_step(Operation::kMultiply, scales.data(), size), group_step(Operation::kAdd, biases.data(), size)};
  return {kMlxAffine, dequantized_view(how), scheme_of(bits, how.steps[0], how.shape)};
}

Decoded mxfp8(const Tensor& codes, const Tensor& scales) {
  Dequantization how{codes.shape(), {.stored = codes.data(), .type = DType::kF8E4M3}};
  how.shape.back() *= 4;
  how.steps = {group_step(Operation::kMultiply, reinterpreted(scales.data(), DType::kF8E8M0), 32)};
  return {kFp8, dequantized_view(how), scheme_of(8, how.steps[0], how.shape, "e4m3, ue8m0 scales")};
}

}  // namespace

std::optional<Decoded> fold_mlx(Layer& layer) {
  const bool has_tables =
      (layer.has("scales") && (layer.has("*") || layer.find("scales")->shape().size() > 1)) || layer.has("biases");
  const auto is_declared = [&] { return layer.settings().method().empty() && setting_of(layer, "group_size") != 0; };
  const bool is_ours = layer.has("*") ? layer.has("*", {DType::kU32}) && layer.name().ends_with("weight") &&
                                            (has_tables || is_declared())
                                      : has_tables && is_declared();
  if (!is_ours) return std::nullopt;

  layer.recognize("MLX");
  const Tensor& codes = layer.require("*");
  const Tensor& scales = layer.has("scales", {DType::kU8}) ? layer.require("scales") : layer.require_floats("scales");
  check_rank(codes, 2);
  check_rank(scales, 2);
  Shape expected = codes.shape();
  expected.back() = scales.shape().back();
  check_shape(scales, expected);
  const uint64_t row_bits = 32 * codes.shape().back();
  if (row_bits % expected.back() != 0) {
    fail<FormatError>("its rows of {} do not part into {}", count_of(codes.shape().back(), "word"),
                      count_of(expected.back(), "group"));
  }
  const uint64_t bits_per_group = row_bits / expected.back();
  if (scales.encoding() != DType::kU8) return affine(layer, codes, scales, bits_per_group);
  if (layer.has("global_scale")) layer.refuse("MLX's nvfp4 with a global_scale");
  switch (bits_per_group) {
    case 4 * 16: return nvfp4(layer, codes.data(), scales, Operation::kMultiply, nullptr);
    case 4 * 32: return mxfp4(layer, codes.data(), scales);
    case 8 * 32: return mxfp8(codes, scales);
    default: layer.refuse(fmt::format("MLX with groups of {} bits and scales of a byte", bits_per_group));
  }
}

}  // namespace ferry::schemes
