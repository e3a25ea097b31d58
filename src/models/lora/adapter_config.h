// adapter_config.json, as PEFT or mlx-lm writes it.
#pragma once

#include "io/config_file.h"

namespace ferry::lora {

class AdapterConfig {
 public:
  enum class Use : uint8_t { kMerged, kApart };

  // Throws UnsupportedError for an adapter that cannot be used in that way.
  explicit AdapterConfig(Config config, Use use = Use::kMerged);

  bool is_mlx() const { return is_mlx_; }
  // Returns the factor by which the product of the module's lora_B and lora_A is multiplied.
  float scale_of(const std::string& module, uint64_t rank) const;
  // Whether the base model's matrices are [in, out], as GPT-2's are.
  bool is_transposed() const { return config_.flag("fan_in_fan_out") == true; }
  // Whether a tied head shared the embedding's update during training. In MLX, the two are one module.
  bool keeps_tying() const { return is_mlx_ || config_.flag("ensure_weight_tying") == true; }
  // Whether a release of PEFT before `version` saved the adapter. Releases before 0.18 do not record their version.
  bool is_older_than(std::string_view version) const;
  // Whether the PEFT that saved the adapter applied the update of a MultiheadAttention's out_proj twice.
  bool doubles_attention_output() const;
  // Whether target_parameters selects this parameter of the module.
  bool targets_parameter(const std::string& module, std::string_view parameter) const;
  // Returns the indices of the embedding's trained rows.
  std::vector<uint64_t> trained_tokens(const std::string& module) const;
  // Returns the tokens from which on an aLoRA adapter acts. Any other adapter has none.
  std::vector<uint32_t> invocation_tokens(uint64_t vocabulary_size) const;
  // Returns the task_type in lower case, such as "seq_cls", or "".
  std::string task() const { return text_of(config_.find("task_type")); }
  // Returns the class of the model that was trained. PEFT records the class only if it was given no task_type.
  std::string model_class() const { return config_.part("auto_mapping").text("base_model_class"); }

 private:
  Config config_;
  bool is_mlx_;
  std::vector<std::pair<std::string, float>> alphas_;  // alpha_pattern, as globs. The first match wins.
};

}  // namespace ferry::lora
