// Updates a model's config.json and its quantization config, so that they describe the weights that a conversion
// writes. In the names here, "settings" means the quantization config.
#pragma once

#include "convert/stages.h"

namespace ferry {

class ConfigUpdate {
 public:
  // Reads config.json only if the job may change it or needs it to quantize. The arguments must outlive this object.
  ConfigUpdate(const Contents& source, const Route& route, const TypeOptions& options);

  // Null if there is no config.json, or it was not read.
  const Json* json() const { return json_ ? &*json_ : nullptr; }
  bool writes_config() const { return to_folder_ && json_.has_value(); }
  // Whether any file that can hold a quantization config goes into the output.
  bool writes_settings() const;

  // Returns the metadata for the output. It loses the quantization config if layers are decoded or newly quantized. It
  // gains that config if a single output file, which has no config.json, may hold undecoded codes and scales.
  Metadata metadata() const;
  // Returns the source's attachments, with their configs updated for the output. `settings` is the output's new
  // quantization config, if it has one.
  std::vector<Attachment> attachments(const std::optional<Json>& settings) const;

 private:
  const Archive& source_;
  const TypeOptions& options_;
  bool to_folder_;
  bool has_layers_;
  bool drops_settings_;  // Layers are decoded or newly quantized, so the source's quantization config is dropped.
  std::optional<Json> json_;
};

}  // namespace ferry
