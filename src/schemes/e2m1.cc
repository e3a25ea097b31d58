#include "schemes/e2m1.h"

#include "base/arithmetic.h"
#include "encodings/folded.h"
#include "schemes/tables.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

// Completes `how` with one scale for every `group` values of a row.
Decoded scaled_e2m1(Encoding encoding, Dequantization how, TensorDataPtr scales, uint64_t group) {
  how.steps = {group_step(Operation::kMultiply, std::move(scales), group)};
  Scheme scheme = scheme_of(4, how.steps[0], how.shape);
  return {encoding, dequantized_view(std::move(how)), std::move(scheme)};
}

Shape with_groups(Shape shape, uint64_t size) {
  shape.back() = ceil_div(shape.back(), size);
  return shape;
}

}  // namespace

Dequantization e2m1_codes(const TensorDataPtr& stored) {
  static const TensorDataPtr values = [] {
    static constexpr uint8_t kEveryCode[] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE};
    return Tensor::from_bytes("", DType::kF4E2M1, {16}, std::as_bytes(std::span(kEveryCode))).data();
  }();
  Shape shape = stored->shape();
  shape.back() = 2 * stored->encoding().nbytes(shape.back());
  return {std::move(shape), {.stored = stored, .bits = 4, .table = values}};
}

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

}  // namespace ferry::schemes
