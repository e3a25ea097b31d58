#include "base/names.h"
#include "models/gemma_cpp/gemma_cpp.h"
#include "tensor/rearranged.h"

namespace ferry::gemma_cpp {
namespace {

struct Stack {
  std::string_view whole;
  std::string_view upper;
  std::string_view lower;
};

constexpr Stack kStacks[] = {{"qkv_ein", "qkv1_w", "qkv2_w"}, {"gating_ein", "gating1_w", "gating2_w"}};

// Returns the split form of `tensor`, with the names and shapes that it has in `split`. Returns nothing if `split`
// lacks those names, `tensors` already has them, or the shapes do not fit.
std::vector<Tensor> parts_of(const Tensor& tensor, const TensorList& tensors, const TensorList& split) {
  const std::string_view base = split_layer(tensor.name()).first;
  const auto wanted = [&](std::string_view name) {
    const std::string whole = std::string(name) + tensor.name().substr(base.size());
    return tensors.find(whole) == nullptr ? split.find(whole) : nullptr;
  };
  const Shape& shape = tensor.shape();
  if (shape.size() != 2 || tensor.size() == 0) return {};
  for (const Stack& stack : kStacks) {
    const Tensor* upper = base == stack.whole ? wanted(stack.upper) : nullptr;
    const Tensor* lower = upper != nullptr ? wanted(stack.lower) : nullptr;
    if (lower == nullptr || shape != Shape{upper->shape()[0] + lower->shape()[0], upper->shape()[1]}) continue;
    return {tensor.slice({{0, upper->shape()[0]}}).renamed(upper->name()),
            tensor.slice({{upper->shape()[0], lower->shape()[0]}}).renamed(lower->name())};
  }
  // The attention output is [heads, model_dim, qkv_dim] as att_ein, and [model_dim, heads, qkv_dim] as att_w.
  const Tensor* output = base == "att_ein" ? wanted("att_w") : nullptr;
  if (output == nullptr || output->size() != tensor.size() || shape[0] % output->shape()[0] != 0) return {};
  const uint64_t model_dim = output->shape()[0];
  return {regrouped(tensor, 0, shape[0] / model_dim, model_dim).reshape(output->shape()).renamed(output->name())};
}

}  // namespace

TensorList split_stacked_matrices(const TensorList& tensors, const TensorList& split) {
  TensorList result;
  for (const Tensor& tensor : tensors) {
    const std::vector<Tensor> parts = parts_of(tensor, tensors, split);
    if (parts.empty()) result.add(tensor);
    for (const Tensor& part : parts) result.add(part);
  }
  return result;
}

}  // namespace ferry::gemma_cpp
