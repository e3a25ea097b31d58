#include "models/gguf/layout.h"

#include <algorithm>

#include "base/bytes.h"
#include "tensor/rearranged.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry::recipes {
namespace {

// Adds `term` to each value. The sum is f32, since a 16-bit float would lose most digits of a small weight.
Tensor plus(const Tensor& tensor, float term) {
  const auto add = [term](const Box& /*box*/, std::span<const std::byte> in, std::span<std::byte> out) {
    for (size_t at = 0; at < out.size(); at += sizeof(float)) store(&out[at], load<float>(&in[at]) + term);
  };
  return {tensor.name(), derived_view(cast(tensor, DType::kF32).data(), DType::kF32, add)};
}

}  // namespace

Tensor to_gguf_layout(const Slot& slot, const Settings& settings) {
  Tensor first = slot.tensors[0].renamed(slot.gguf_name());
  switch (slot.weight->layout) {
    case kPairedRows: return with_rows_transposed(first, 2, settings.head_size / 2);
    case kPlusOne: return plus(first, 1);
    case kStacked:
      return interleaved(first.name(), slot.tensors, first.size(),
                         {settings.experts, first.shape()[0], first.shape()[1]});
    case kSame: break;
  }
  return first;
}

std::vector<Tensor> from_gguf_layout(const Tensor& tensor, Layout layout, const Settings& settings) {
  if (layout == kPairedRows) return {with_rows_transposed(tensor, settings.head_size / 2, 2)};
  if (layout == kPlusOne) return {plus(tensor, -1)};
  if (layout == kSame) return {tensor};
  std::vector<Tensor> experts;
  for (uint64_t i = 0; i < settings.experts; ++i)
    experts.push_back(tensor.slice({{i, 1}}).reshape({tensor.shape()[1], tensor.shape()[2]}));
  return experts;
}

void check_window_direction(const Settings& settings, const Context& context) {
  const bool any_slides = std::find(settings.slides.begin(), settings.slides.end(), true) != settings.slides.end();
  if (!settings.is_causal && any_slides && settings.window < settings.context)
    inexact(context, "with is_causal false, llama.cpp and transformers apply the sliding_window differently");
}

float llama_cpp_query_scalar(const Recipe& recipe, const Settings& settings) {
  if (recipe.layers_of_largest == 0) return 0;
  const uint32_t scalar =
      settings.layers == recipe.layers_of_largest ? settings.width / settings.heads : settings.head_size;
  return static_cast<float>(scalar);
}

}  // namespace ferry::recipes
