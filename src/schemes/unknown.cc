// Recognises layers that are quantized in a layout that we cannot decode, so that they are refused and not misread.
#include "schemes/layer.h"
#include "schemes/part_names.h"

namespace ferry::schemes {
namespace {

bool holds_codes(const Tensor* tensor) {
  if (tensor == nullptr || tensor->shape().size() < 2) return false;
  return is_float8(tensor->encoding()) || (is_integer(tensor->encoding()) && tensor->encoding().block_bytes() <= 4);
}

}  // namespace

std::optional<Decoded> fold_unknown_layout(Layer& layer) {
  for (const auto& [name, parts] : kUnknownLayouts) {
    if (!holds_codes(layer.find(parts[0])) || !layer.has(parts[1])) continue;
    // Any vector-quantizing model may have "codes" and "codebooks", but AQLM's codes have three axes.
    if (parts[0] == "codes" && layer.find(parts[0])->shape().size() != 3) continue;
    for (const PartName part : parts) {
      if (!part.empty() && layer.has(part) && layer.find(part)->size() != 0) layer.take(part);
    }
    layer.refuse(name);
  }
  return std::nullopt;
}

// In a checkpoint with a quantization config, refuses codes that no scheme took, since they are not the real weights.
std::optional<Decoded> fold_unclaimed_codes(Layer& layer) {
  const Tensor* codes = layer.find("*");
  if (!holds_codes(codes) || layer.name().ends_with("bias") || layer.settings().method().empty()) return std::nullopt;
  if (layer.is_foreign() && is_integer(codes->encoding())) layer.refuse(layer.settings().method());
  if (!layer.name().ends_with(".weight")) return std::nullopt;
  if (layer.is_foreign()) layer.refuse(layer.settings().method());
  layer.recognize(layer.settings().method());
  layer.require("*_scale");
  layer.refuse(fmt::format("{} with codes of {}", layer.settings().method(), codes->encoding().name()));
}

}  // namespace ferry::schemes
