// Reads the MXFP4 of gpt-oss. A parameter X is stored as two tensors:
//
//   X_blocks [experts, out, in / 32, 16]
//   X_scales [experts, out, in / 32]
//
// transformers' parameter X is the transpose, [experts, in, out], so we transpose too. OpenAI's own files name the
// parts X.blocks and X.scales, and those are not transposed.
#include "schemes/e2m1.h"
#include "schemes/mxfp4_stacks.h"
#include "schemes/tables.h"
#include "tensor/views.h"

namespace ferry::schemes {

std::optional<Decoded> fold_gpt_oss(Layer& layer) {
  constexpr uint64_t kGroup = 32;
  const bool dotted = layer.has("*.blocks") || layer.has("*.scales");
  const PartName blocks_name = dotted ? "*.blocks" : "*_blocks";
  const PartName scales_name = dotted ? "*.scales" : "*_scales";
  const bool has_blocks = layer.has(blocks_name, {DType::kU8});
  const bool has_scales = layer.has(scales_name, {DType::kU8, DType::kF8E8M0});
  if (!(has_blocks && has_scales)) {
    const bool is_stack = has_blocks && layer.find(blocks_name)->shape().size() == 4 &&
                          layer.find(blocks_name)->shape().back() == kGroup / 2 &&
                          layer.name().find("mlp") != std::string::npos;
    if (!is_stack && !((has_blocks || has_scales) && layer.settings().method() == "mxfp4" && !layer.has("*.weight")))
      return std::nullopt;
  }

  layer.recognize("MXFP4");
  const Tensor& blocks = layer.require(blocks_name, {DType::kU8});
  const Tensor& scales = layer.require(scales_name, {DType::kU8, DType::kF8E8M0});
  check_rank(scales, 2);
  Shape shape = scales.shape();
  shape.push_back(kGroup / 2);
  check_shape(blocks, shape);
  if (!dotted && shape.size() == 4) return decoded_stack(blocks, scales);
  shape.pop_back();
  shape.back() *= kGroup / 2;
  return mxfp4(layer, reshape_view(blocks.data(), shape), scales);
}

}  // namespace ferry::schemes
