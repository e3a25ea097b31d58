// The type that llama-quantize gives each tensor of a mix.
#pragma once

#include <span>

#include "targets/gguf/llama_mixes.h"
#include "tensorferry/archive.h"

namespace ferry::llama_quantize {

// Fused attention matrices count as values.
Role role_of(std::string_view name);

// Applies a mix to a model.
class Mixer {
 public:
  Mixer(const Mix& mix, const Metadata& metadata, std::span<const Tensor> tensors, bool has_importance);

  // Whether the embedding is the head too.
  bool tied() const { return tied_; }
  // As role_of, but a tied embedding counts as the head.
  Role role_in_mix(std::string_view name) const;

  // Call it in the file's order, for the tensors that nothing else gives a type: llama-quantize counts only those.
  Encoding next(const Tensor& tensor);

 private:
  const Mix& mix_;
  uint32_t facts_ = 0;
  bool tied_ = true;
  bool has_experts_ = false;
  uint64_t layers_ = 0;
  uint64_t values_ = 0;
  uint64_t values_seen_ = 0;
  uint64_t downs_seen_ = 0;
};

}  // namespace ferry::llama_quantize
