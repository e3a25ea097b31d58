// Reads MXFP4 and NVFP4, whose codes are 4-bit E2M1 floats. Several libraries write them, each with its own part names.
#include "base/arithmetic.h"
#include "encodings/folded.h"
#include "schemes/tables.h"
#include "tensor/transposed.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

// Completes `how` with one scale for every `group` values of a row.
Decoded scaled_e2m1(Encoding encoding, Dequantization how, TensorDataPtr scales, uint64_t group) {
  how.steps = {group_step(Operation::kMultiply, std::move(scales), group)};
  return {encoding, dequantized_view(how), scheme_of(4, how.steps[0], how.shape)};
}

Shape with_groups(Shape shape, uint64_t size) {
  shape.back() = ceil_div(shape.back(), size);
  return shape;
}

// Returns a Dequantization with no steps yet. The rows of `stored`, of any dtype, hold E2M1 codes, low nibble first.
Dequantization e2m1_codes(const TensorDataPtr& stored) {
  static const TensorDataPtr values = [] {
    static constexpr uint8_t kEveryCode[] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE};
    return Tensor::from_bytes("", DType::kF4E2M1, {16}, std::as_bytes(std::span(kEveryCode))).data();
  }();
  Shape shape = stored->shape();
  shape.back() = 2 * stored->encoding().nbytes(shape.back());
  return {std::move(shape), {.stored = stored, .bits = 4, .table = values}};
}

}  // namespace

Decoded mxfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales) {
  Dequantization how = e2m1_codes(codes);
  layer.set_shape(how.shape);
  check_shape(scales, with_groups(how.shape, 32));
  return scaled_e2m1(kMxfp4Hf, std::move(how), reinterpreted(scales.data(), DType::kF8E8M0), 32);
}

Decoded nvfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales, Operation operation,
              const Tensor* overall) {
  Dequantization how = e2m1_codes(codes);
  layer.set_shape(how.shape);
  const bool wide = layer.settings().group_sizes().contains(32) && scales.shape() == with_groups(how.shape, 32);
  if (wide) layer.rely_on_settings();
  const uint64_t group = wide ? 32 : 16;
  check_shape(scales, with_groups(how.shape, group));
  Dequantization of_scales{scales.shape(), {.stored = scales.data(), .type = DType::kF8E4M3}};
  if (overall != nullptr) of_scales.steps = {step_from(layer, operation, *overall, scales.shape())};
  return scaled_e2m1(kNvfp4Hf, std::move(how), dequantized_view(std::move(of_scales)), group);
}

// Reads the MXFP4 of gpt-oss, which is stored as X_blocks [experts, out, in / 32, 16] and X_scales [experts, out, in /
// 32].
//
// transformers' parameter X is the transpose, [experts, in, out], so we transpose too. OpenAI's own files name the
// parts X.blocks and X.scales, and those are not transposed.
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
  shape.pop_back();
  shape.back() *= kGroup / 2;
  const TensorDataPtr rows = reshape_view(blocks.data(), shape);
  if (dotted || shape.size() != 3) return mxfp4(layer, rows, scales);

  Dequantization how = e2m1_codes(transposed_nibbles_view(rows, kLowestFirst));
  how.shape.back() = shape[1];
  how.steps = {{Operation::kMultiply, reinterpreted(transposed_view(scales.data()), DType::kF8E8M0), {1, kGroup, 1}}};
  return Decoded{kMxfp4Hf, dequantized_view(std::move(how)), {4, kGroup, "4-bit, groups of 32"}};
}

}  // namespace ferry::schemes
