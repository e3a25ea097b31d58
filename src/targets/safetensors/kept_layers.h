// A quantized checkpoint's layers on their way into safetensors, with no --dtype: as the parts that they are stored as.
#pragma once

#include "targets/quantization.h"

namespace ferry {

class KeptLayers final : public Quantization {
 public:
  // `settings_travel` tells whether the files that hold the source's settings go into the output.
  KeptLayers(const ConvertOptions& options, std::span<const Tensor> tensors, bool settings_travel);

  std::optional<OutputTensor> choose(const Tensor& tensor) override;
  std::vector<OutputTensor> parts_of(const OutputTensor& layer) const override;
  void warn_of_departures() const override;
  void label(Metadata& metadata) const override;
  std::optional<Json> settings() const override;

 private:
  const ConvertOptions& options_;
  bool settings_travel_;
  std::shared_ptr<const std::string> settings_;  // For the metadata. Null if the output needs none there.
  std::vector<std::string> misnamed_;
  std::vector<std::string> at_odds_;
  std::vector<Tensor> unreadable_;
  std::vector<Tensor> without_settings_;  // Those whose config could not be read.
};

}  // namespace ferry
