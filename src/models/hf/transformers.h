// Which weights transformers can load quantized. It swaps a model's linear layers for quantized ones before it reads
// the file, so the file and the config have to agree with it on just which those are.
#pragma once

#include <set>
#include <span>

#include "base/json.h"
#include "tensorferry/tensor.h"

namespace ferry::transformers {

// By its name alone.
bool is_embedding_norm_or_head(std::string_view name);

// The weight of one expert. transformers stacks those into a parameter, which only some libraries can quantize.
bool is_expert(const Tensor& tensor);
bool is_stack_of_experts(const Tensor& tensor);

class Model {
 public:
  explicit Model(const Json& config);

  // The weight of a layer that transformers would swap, other than the head, a router or an expert.
  bool is_linear(const Tensor& tensor) const;
  // GPT-2's linear layers, which are [in, out] until they are swapped.
  bool is_conv1d(std::string_view name) const;
  // Why transformers cannot load the model with its linear layers quantized so. Empty if it can.
  std::string_view obstacle_to(Encoding type) const;

 private:
  bool has_special_layer(std::string_view word) const;
  bool is_any_of(std::span<const std::string_view> types) const;

  std::set<std::string> types_;  // Of the model and its parts.
  std::set<uint64_t> vocabulary_sizes_;
};

// What a quantization config lists so that transformers leaves layers as they are.
class PlainModules {
 public:
  explicit PlainModules(std::span<const Tensor> plain_tensors);

  std::vector<std::string> list() const { return {modules_.begin(), modules_.end()}; }
  // transformers also leaves a module whose name only starts or ends with one of the list.
  bool catch_weight(std::string_view name) const;

 private:
  std::set<std::string, std::less<>> modules_;
  std::set<size_t> lengths_;
};

}  // namespace ferry::transformers
