// Decides which weights transformers can load in quantized form. transformers replaces a model's linear layers with
// quantized ones before it reads the weights, so the file and its config must agree with it on exactly which layers
// those are.
#pragma once

#include <set>
#include <span>

#include "base/json.h"
#include "tensorferry/tensor.h"

namespace ferry::transformers {

// Guesses from the name alone whether a tensor belongs to an embedding, a norm or an output head.
bool is_embedding_norm_or_head(std::string_view name);

// Whether the tensor is one expert's weight. transformers stacks the experts into one parameter, which only some
// quantization libraries support.
bool is_expert(const Tensor& tensor);
bool is_stack_of_experts(const Tensor& tensor);

class Model {
 public:
  explicit Model(const Json& config);

  // Whether the tensor is the weight of a layer that transformers would quantize. Heads, routers and experts are not.
  bool is_linear(const Tensor& tensor) const;
  // Whether the weight belongs to a Conv1D, GPT-2's linear layer, which stores it as [in, out] unless it is quantized.
  bool is_conv1d(std::string_view name) const;
  // Returns the reason why transformers cannot load the model with linear layers of this type, or "" if it can.
  std::string_view obstacle_to(Encoding type) const;

 private:
  bool has_special_layer(std::string_view word) const;
  bool is_any_of(std::span<const std::string_view> types) const;

  std::set<std::string> types_;  // The model_type of the config and of each of its sub-configs.
  std::set<uint64_t> vocabulary_sizes_;
};

// The list of modules that a quantization config tells transformers to leave unquantized.
class PlainModules {
 public:
  explicit PlainModules(std::span<const Tensor> plain_tensors);

  std::vector<std::string> list() const { return {modules_.begin(), modules_.end()}; }
  // Whether transformers would leave this weight unquantized. It skips every module whose name starts or ends with an
  // entry of the list, so the list may cover more than was intended.
  bool covers(std::string_view name) const;

 private:
  std::set<std::string, std::less<>> modules_;
  std::set<size_t> lengths_;
};

}  // namespace ferry::transformers
