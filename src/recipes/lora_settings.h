// adapter_config.json.
#pragma once

#include "io/config_file.h"

namespace ferry::lora {

class Settings {
 public:
  // Throws UnsupportedError for an adapter that cannot be merged.
  explicit Settings(Config config);

  // What the product of that module's two matrices is multiplied by.
  float scale_of(const std::string& module, uint64_t rank) const;
  // The base's matrices are [in, out], as GPT-2's are.
  bool is_transposed() const { return config_.flag("fan_in_fan_out") == true; }
  bool keeps_tying() const { return config_.flag("ensure_weight_tying") == true; }

 private:
  Config config_;
  std::vector<std::pair<std::string, float>> alphas_;  // By glob. The first that matches wins.
};

}  // namespace ferry::lora
