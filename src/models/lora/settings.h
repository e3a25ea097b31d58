// adapter_config.json, as PEFT or mlx-lm writes it.
#pragma once

#include "io/config_file.h"

namespace ferry::lora {

class Settings {
 public:
  // Throws UnsupportedError for an adapter that cannot be merged.
  explicit Settings(Config config);

  bool is_mlx() const { return is_mlx_; }
  // What the product of that module's two matrices is multiplied by.
  float scale_of(const std::string& module, uint64_t rank) const;
  // The base's matrices are [in, out], as GPT-2's are.
  bool is_transposed() const { return config_.flag("fan_in_fan_out") == true; }
  // Whether a tied head took part in what was trained for the embedding. In MLX it is the same module.
  bool keeps_tying() const { return is_mlx_ || config_.flag("ensure_weight_tying") == true; }
  // Whether the matrices of stacked experts were always taken for [in, out], as before PEFT 0.19.
  bool has_older_experts() const;
  // The rows of that embedding which were trained.
  std::vector<uint64_t> trained_tokens(const std::string& module) const;
  // Such as "seq_cls". It may be empty.
  std::string task() const { return text_of(config_.find("task_type")); }
  // The class of the model that was trained. PEFT records it only when it is given no task.
  std::string model_class() const { return config_.part("auto_mapping").text("base_model_class"); }

 private:
  Config config_;
  bool is_mlx_;
  std::vector<std::pair<std::string, float>> alphas_;  // By glob. The first that matches wins.
};

}  // namespace ferry::lora
