// What a checkpoint's config files say about its quantization. They settle only what the shapes of the parts cannot.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "io/config_file.h"
#include "tensorferry/metadata.h"

namespace ferry::schemes {

inline constexpr uint64_t kUsualSide = 128;  // Of a block of FP8.

// Files that hold nothing but settings. The later ones win.
inline constexpr std::string_view kSettingsFiles[] = {"hf_quant_config.json", "quant_config.json",
                                                      "quantization_config.json", "quantize_config.json"};
// The members of a model's config that hold them: MLX's, the older one of compressed-tensors, and the usual one.
inline constexpr std::string_view kSettingsKeys[] = {"quantization", "compression_config", "quantization_config"};
// The key of the metadata under which they travel where there is no config.
inline constexpr std::string_view kSettingsKey = kSettingsKeys[2];
inline constexpr std::string_view kComfyKey = "_quantization_metadata";

// Other names of some keys, and the usual ones.
inline constexpr std::pair<std::string_view, std::string_view> kOlderNames[] = {
    {"w_bit", "bits"},
    {"wbits", "bits"},
    {"q_group_size", "group_size"},
    {"format", "checkpoint_format"},
};

// ChatGLM's, a number.
inline constexpr std::string_view kBitsKey = "quantization_bit";

// Whether that member of a model's config is one of `kSettingsKeys`, and about its weights.
bool holds_settings(const Json& member);

// Opens a file beside the weights. Null if there is none.
using OpenBeside = std::function<std::shared_ptr<const Source>(std::string_view name)>;

// OpenOptions::quantization_config. Throws std::invalid_argument unless it is empty or a JSON object.
Json parse_override(const OpenOptions& options);

class Settings {
 public:
  // None.
  Settings() = default;
  // The override wins, then the metadata, config.json and the other files. Throws FormatError or LimitError.
  Settings(const OpenBeside& open, const Metadata& metadata, const Json& override, const Limits& limits);

  bool empty() const { return members_.empty(); }
  // Under the newest of a key's names. Null if it is absent or null.
  const Json* find(const std::string& key) const;
  std::string text(const std::string& key) const { return text_of(find(key)); }
  // "gptq", "compressed-tensors" and so on. MLX has none.
  const std::string& method() const { return method_; }
  const std::shared_ptr<const std::string>& json() const { return json_; }

  // What any group of layers is said to have. Each layer's shapes choose among them.
  const std::set<uint64_t>& bit_widths() const { return bit_widths_; }
  const std::set<uint64_t>& group_sizes() const { return group_sizes_; }
  const std::set<std::array<uint64_t, 2>>& blocks() const { return blocks_; }
  // If so, every layer of compressed-tensors has zero points.
  bool all_asymmetric() const { return symmetries_ == std::set{false}; }
  // If so, every layer has an index of its groups.
  bool all_act_order() const { return act_orders_ == std::set{true}; }
  bool all_symmetric() const { return symmetries_ == std::set{true}; }

  // What ComfyUI's metadata says of a layer, under its name or an ending of that. Null if nothing.
  const Json* comfy_layer(std::string_view layer) const;

 private:
  void merge(const Json& object);
  void merge_config(const Json& config);
  void collect(const Json& value);

  std::unordered_map<std::string, Json> members_;
  std::unordered_map<std::string, Json> comfy_layers_;
  std::string method_;
  std::shared_ptr<const std::string> json_;
  std::set<uint64_t> bit_widths_;
  std::set<uint64_t> group_sizes_;
  std::set<std::array<uint64_t, 2>> blocks_;
  std::set<bool> symmetries_;
  std::set<bool> act_orders_;
};

}  // namespace ferry::schemes
