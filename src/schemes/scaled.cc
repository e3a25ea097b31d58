// Reads layers that store their codes under the weight's own name, and their scales in a second tensor: FP8, int8, and
// the 4-bit floats of ModelOpt and DeepSeek.
#include <algorithm>

#include "encodings/folded.h"
#include "schemes/compressed_tensors.h"
#include "schemes/e2m1.h"
#include "schemes/tables.h"

namespace ferry::schemes {
namespace {

// The codes are multiplied by any of these scales, even by the one called "_scale_inv".
constexpr PartName kScaleNames[] = {"*_scale_inv",  "*_scale",       "*_weight_scale",
                                    "scale_weight", "qscale_weight", "scale"};

// Returns the format that ComfyUI records for the layer, in its comfy_quant part or in the metadata, or an empty text.
std::string comfy_format(Layer& layer) {
  const Json own = layer.has("comfy_quant") ? layer.read_json("comfy_quant") : Json();
  const Json* said = layer.has("comfy_quant") ? &own : layer.settings().comfy_layer(layer.module());
  if (said == nullptr) return "";
  for (const Json* options : {said, said->find("params")}) {
    if (options != nullptr && flag_of(options->find("convrot")).value_or(false)) layer.refuse("ComfyUI's convrot");
  }
  return text_of(said->kind == Json::Kind::kObject ? said->find("format") : said);
}

Decoded one_byte_each(Layer& layer, const Tensor& codes, DType type, const Tensor& stored_scales) {
  const Shape& shape = codes.shape();
  layer.set_shape(shape);
  Dequantization how{shape, {.stored = codes.data(), .type = type}};
  const Step scales = step_from(layer, Operation::kMultiply, stored_scales, shape);
  add_zero_points(layer, scales, how);
  how.steps.push_back(scales);
  add_group_index(layer, scales, how);

  std::string remarks = type == DType::kI8 ? remarks_on(layer) : std::string(dtype_name(type).substr(3));
  if (scales.table->encoding() == DType::kF8E8M0) remarks += ", ue8m0 scales";
  return {type == DType::kI8 ? kScaledInt8 : kFp8, dequantized_view(how), scheme_of(8, scales, shape, remarks)};
}

const Tensor& require_scales(Layer& layer, PartName part) {
  return layer.has(part, {DType::kU8}) ? layer.require(part) : layer.require_floats(part);
}

Decoded integer_codes(Layer& layer, const Tensor& codes, PartName scale) {
  if (layer.is_foreign()) layer.refuse(layer.settings().method());
  if (!rows_hold_whole_blocks(codes.shape(), codes.encoding())) fail<FormatError>("its rows do not fill bytes");
  if (layer.has(scale, {DType::kF8E4M3})) {
    layer.recognize("ModelOpt NVFP4");
    const std::string overall = std::string(scale) + "_2";
    return nvfp4(layer, codes.data(), layer.require(scale), Operation::kMultiply, &layer.require_floats(overall));
  }
  // An FP8 model's experts may be 4-bit floats, packed into a tensor of either i8 or u8.
  const bool in_fp8_model = layer.settings().method() == "fp8";
  if (layer.has(scale, {DType::kU8, DType::kF8E8M0}) || in_fp8_model) {
    layer.recognize("MXFP4");
    if (!layer.has(scale, {DType::kU8, DType::kF8E8M0})) layer.rely_on_settings();
    return mxfp4(layer, codes.data(), require_scales(layer, scale));
  }
  if (codes.encoding() != DType::kI8) {
    const std::string algorithm = layer.settings().text("quant_algo");
    layer.refuse(algorithm.empty() ? "bytes with a scale, as in BitNet" : "ModelOpt's " + algorithm);
  }
  if (integer_of(layer.settings().find(std::string(kBitsKey))).value_or(8) != 8) layer.refuse("ChatGLM's int4");
  if (scale == "scale") layer.rely_on_settings();
  layer.recognize("int8 with scales");
  return one_byte_each(layer, codes, DType::kI8, layer.require_floats(scale));
}

// Whether anything suggests that an FP8 weight with no scale has lost it. Otherwise the weight is just a plain cast.
bool ought_to_have_scales(const Layer& layer) {
  if (!layer.name().ends_with(".weight")) return false;
  if (layer.has("*_scale_2") || layer.has("input_scale") || layer.has("activation_scale")) return true;
  return layer.checkpoint().has_inverse_scales() || (!layer.settings().method().empty() && !layer.is_foreign());
}

// Returns the name of the layer's scale. If it has none, returns the name to report as missing.
PartName scale_name(const Layer& layer) {
  const auto* found = std::ranges::find_if(kScaleNames, [&](PartName part) { return layer.has(part); });
  if (found != std::end(kScaleNames)) return *found;
  return layer.checkpoint().has_inverse_scales() || layer.settings().method() == "fp8" ? kScaleNames[0]
                                                                                       : kScaleNames[1];
}

bool has_scale(const Layer& layer) {
  return std::ranges::any_of(kScaleNames, [&](PartName part) { return layer.has(part); });
}

bool has_lost_its_codes(const Layer& layer) {
  if (!layer.name().ends_with(".weight") || !has_scale(layer)) return false;
  const PartName scale = scale_name(layer);
  return scale != "scale" && (scale != "*_scale" || !layer.settings().empty());
}

// Whether the FP8 `codes` need a quantization scale. An unquantized model that was cast to FP8 may have a learned
// parameter called "scale", but that parameter is then FP8 too, and a quantization scale is not.
bool is_scaled_fp8(const Layer& layer, const Tensor& codes) {
  const bool is_matrix = codes.shape().size() >= 2;
  if (!has_scale(layer)) return is_matrix && ought_to_have_scales(layer);
  return !is_float8(layer.find(scale_name(layer))->encoding()) && (is_matrix || !layer.settings().empty());
}

// Whether the bytes in `codes` are quantized values with a scale. Any file may hold both an array of bytes and a tensor
// called "scale", so the names, dtypes or config must give further evidence.
bool is_scaled_bytes(const Layer& layer, const Tensor& codes) {
  if (!layer.has("*", {DType::kI8, DType::kU8, DType::kF4E2M1}) || codes.shape().size() < 2) return false;
  if (!has_scale(layer) && !layer.has("*_scale_2")) return false;
  const PartName scale = scale_name(layer);
  const bool is_weight = layer.name().ends_with("weight") || layer.has(scale, {DType::kF8E4M3, DType::kF8E8M0});
  return is_weight && (scale != "scale" || layer.has(scale, {DType::kF8E8M0}) || !layer.settings().empty());
}

}  // namespace

std::optional<Decoded> fold_scaled(Layer& layer) {
  const Tensor* codes = layer.find("*");
  const bool is_fp8 = codes != nullptr && is_float8(codes->encoding());
  if (!(codes == nullptr ? has_lost_its_codes(layer)
        : is_fp8         ? is_scaled_fp8(layer, *codes)
                         : is_scaled_bytes(layer, *codes)))
    return std::nullopt;

  const PartName scale = scale_name(layer);
  layer.recognize(is_fp8 ? "FP8" : layer.has("*_scale_2") ? "ModelOpt NVFP4" : "a weight with scales");
  const Tensor& weight = layer.require("*");
  check_rank(weight, 1);
  if (is_fp8) layer.set_shape(weight.shape());
  refuse_transforms(layer);
  const Tensor& scales = require_scales(layer, scale);
  // ComfyUI's 4-bit floats use ModelOpt's names but swap the nibbles, and both they and ComfyUI's MXFP8 store their
  // scales in tiles. So only ComfyUI's float8 and int8 formats are accepted.
  const std::string comfy = comfy_format(layer);
  if (!comfy.empty() && !comfy.starts_with("float8") && comfy != "int8_tensorwise") layer.refuse("ComfyUI's " + comfy);
  if (is_fp8) return one_byte_each(layer, weight, weight.dtype(), scales);
  if (!comfy.starts_with("float8")) return integer_codes(layer, weight, scale);
  layer.require("*", {DType::kU8, DType::kI8});
  return one_byte_each(layer, weight, comfy.starts_with("float8_e5m2") ? DType::kF8E5M2 : DType::kF8E4M3, scales);
}

}  // namespace ferry::schemes
