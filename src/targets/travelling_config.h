// A model's config.json on its way through a conversion, after which it has to be as true of the weights as before.
#pragma once

#include <optional>
#include <span>

#include "base/json.h"
#include "tensorferry/convert.h"

namespace ferry {

class TravellingConfig {
 public:
  // The file is read only if the options, or `decodes`, may change it. That tells whether the source has quantized
  // layers that do not keep their parts.
  TravellingConfig(const Archive& source, const ConvertOptions& options, bool to_folder, bool decodes, bool encodes);

  // Null if there is none, or it was not read.
  const Json* json() const { return json_ ? &*json_ : nullptr; }
  bool travels() const { return to_folder_ && json_.has_value(); }
  // Whether any file that may hold a checkpoint's settings goes into the output.
  bool settings_travel() const;

  // For parts that are written as loose tensors: puts their settings into the metadata, unless the output is a folder.
  void carry_settings(Metadata& metadata) const;
  // Gives decoded layers the axes that the model has for them when they are not quantized.
  void restore_axes(std::span<Tensor> tensors) const;
  // The source's, but for those that are no longer true. `settings` are those of newly quantized layers,
  // or those with which the user had layers read that keep their parts.
  std::vector<Attachment> attachments(const std::optional<Json>& settings) const;

 private:
  std::vector<Attachment> with_overridden_settings(const Json& settings) const;

  const Archive& source_;
  const ConvertOptions& options_;
  bool to_folder_;
  bool drops_settings_;
  std::optional<Json> json_;
};

}  // namespace ferry
