// The type that llama-quantize gives each tensor: the user's overrides, and then the mix.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "recipes/llama_mixes.h"
#include "tensorferry/convert.h"

namespace ferry::llama_quantize {

// The options that name the type of certain tensors.
class Overrides {
 public:
  using FindType = Encoding (*)(std::string_view name);

  // Throws std::invalid_argument for a bad pattern or type. `find` knows the format's types.
  explicit Overrides(const ConvertOptions& options, FindType find = find_type);
  ~Overrides();

  // --output-tensor-type and --token-embedding-type.
  std::optional<Encoding> for_role(Role role) const;
  // The first --tensor-type that matches.
  std::optional<Encoding> for_name(const std::string& name);
  bool has_patterns() const;
  // Of the patterns that have given no tensor its type.
  void warn_of_unused(const WarningHandler& on_warning) const;

 private:
  struct Pattern;
  std::optional<Encoding> head_;
  std::optional<Encoding> embedding_;
  std::vector<Pattern> patterns_;
};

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
