// The "settings" of a checkpoint are its quantization config, merged from every place that may hold one. A scheme
// infers what it can from the shapes of a layer's tensors, and consults the settings for the rest.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>

#include "io/config_file.h"
#include "tensorferry/metadata.h"

namespace ferry::schemes {

inline constexpr uint64_t kUsualSide = 128;  // The usual height and width of an FP8 block.

// The files that hold nothing but settings. A later file overrides an earlier one.
inline constexpr std::string_view kSettingsFiles[] = {"hf_quant_config.json", "quant_config.json",
                                                      "quantization_config.json", "quantize_config.json"};
// The keys of config.json that hold settings: MLX's key, the older key of compressed-tensors, and the usual key.
inline constexpr std::string_view kSettingsKeys[] = {"quantization", "compression_config", "quantization_config"};
// The metadata key that carries the settings in a file that has no config beside it.
inline constexpr std::string_view kSettingsKey = kSettingsKeys[2];
inline constexpr std::string_view kComfyKey = "_quantization_metadata";

// Older names of some keys, each with its usual name.
inline constexpr std::pair<std::string_view, std::string_view> kOlderNames[] = {
    {"w_bit", "bits"},
    {"wbits", "bits"},
    {"q_group_size", "group_size"},
    {"format", "checkpoint_format"},
};

// The key under which ChatGLM's config gives the width of its codes.
inline constexpr std::string_view kBitsKey = "quantization_bit";

// Whether a member of a model's config has one of `kSettingsKeys` and really describes quantized weights.
bool holds_settings(const Json& member);

// Opens a file in the same folder as the weights. Returns null if there is no such file.
using OpenBeside = std::function<std::shared_ptr<const Source>(std::string_view name)>;

// Parses OpenOptions::quantization_config. Throws std::invalid_argument unless it is empty or a JSON object.
Json parse_override(const OpenOptions& options);

class Settings {
 public:
  Settings() = default;
  // Merges the sources. From strongest to weakest, they are `override`, the metadata, config.json and the other files.
  // Throws FormatError or LimitError.
  Settings(const OpenBeside& open, const Metadata& metadata, const Json& override, const Limits& limits);

  bool empty() const { return members_.empty(); }
  // Looks a key up by its usual name. Returns null if the key is absent or its value is null.
  const Json* find(const std::string& key) const;
  std::string text(const std::string& key) const { return text_of(find(key)); }
  // Returns quant_method, such as "gptq" or "compressed-tensors". It is empty for MLX.
  const std::string& method() const { return method_; }
  const std::shared_ptr<const std::string>& json() const { return json_; }

  // Every bit width, group size and block shape that the config gives for any group of layers. A scheme picks those
  // that fit the shapes of the layer's tensors.
  const std::set<uint64_t>& bit_widths() const { return bit_widths_; }
  const std::set<uint64_t>& group_sizes() const { return group_sizes_; }
  const std::set<std::array<uint64_t, 2>>& blocks() const { return blocks_; }
  // Whether compressed-tensors' config says that every layer has zero points.
  bool all_asymmetric() const { return symmetries_ == std::set{false}; }
  // Whether the config says that every layer has a group index.
  bool all_act_order() const { return act_orders_ == std::set{true}; }
  bool all_symmetric() const { return symmetries_ == std::set{true}; }

  // Returns the entry of ComfyUI's metadata for a layer, or null. The entry's name may omit up to four of the leading
  // dotted words of `layer`.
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
