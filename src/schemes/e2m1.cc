#include "schemes/e2m1.h"

#include "base/arithmetic.h"
#include "encodings/folded.h"
#include "schemes/tables.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

// With a scale for every `group` values.
Decoded scaled_e2m1(Encoding encoding, Coding coding, TensorDataPtr scales, uint64_t group) {
  coding.steps = {group_step(Operation::kMultiply, std::move(scales), group)};
  Scheme scheme = scheme_of(4, coding.steps[0], coding.shape);
  return {encoding, coded_data(std::move(coding)), std::move(scheme)};
}

Shape with_groups(Shape shape, uint64_t size) {
  shape.back() = ceil_div(shape.back(), size);
  return shape;
}

}  // namespace

Coding e2m1_coding(const TensorDataPtr& stored) {
  static const TensorDataPtr values = [] {
    static constexpr uint8_t kEveryCode[] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE};
    return Tensor::from_bytes("", DType::kF4E2M1, {16}, std::as_bytes(std::span(kEveryCode))).data();
  }();
  Shape shape = stored->shape();
  shape.back() = 2 * stored->encoding().nbytes(shape.back());
  return {std::move(shape), {.stored = stored, .bits = 4, .table = values}};
}

Decoded mxfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales) {
  Coding coding = e2m1_coding(codes);
  layer.set_shape(coding.shape);
  layer.check_shape(scales, with_groups(coding.shape, 32));
  return scaled_e2m1(kMxfp4Hf, std::move(coding), reinterpreted(scales.data(), DType::kF8E8M0), 32);
}

Decoded nvfp4(Layer& layer, const TensorDataPtr& codes, const Tensor& scales, Operation operation,
              const Tensor* overall) {
  Coding coding = e2m1_coding(codes);
  layer.set_shape(coding.shape);
  const bool wide = layer.settings().group_sizes().contains(32) && scales.shape() == with_groups(coding.shape, 32);
  if (wide) layer.rely_on_settings();
  const uint64_t group = wide ? 32 : 16;
  layer.check_shape(scales, with_groups(coding.shape, group));
  Coding of_scales{scales.shape(), {.stored = scales.data(), .type = DType::kF8E4M3}};
  if (overall != nullptr) of_scales.steps = {step_from(layer, operation, *overall, scales.shape())};
  return scaled_e2m1(kNvfp4Hf, std::move(coding), coded_data(std::move(of_scales)), group);
}

}  // namespace ferry::schemes
