// Keeps a model's config.json and its quantization config true of the weights that a conversion writes.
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

  // Returns the source's metadata, with a quantization config only if that still applies and no file will hold it.
  Metadata metadata() const;
  // Returns the files for the output. `settings` is the quantization config that the output must have, if that is new.
  std::vector<Attachment> attachments(const std::optional<Json>& settings) const;

 private:
  const Archive& source_;
  const TypeOptions& options_;
  bool to_folder_;
  bool has_layers_;
  bool drops_settings_;  // The source's quantization config stops being true: layers are decoded or newly quantized.
  std::optional<Json> json_;
};

}  // namespace ferry
