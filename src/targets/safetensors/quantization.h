// --quantize for safetensors: NF4 and FP8, as transformers loads them.
#pragma once

#include <unordered_map>

#include "models/hf/transformers.h"
#include "targets/quantization.h"
#include "targets/type_overrides.h"

namespace ferry {

// "nf4" or "fp8", in any case.
std::optional<Encoding> find_checkpoint_type(std::string_view name);

// Throws std::invalid_argument for a bad type or pattern.
void check_checkpoint_options(const ConvertOptions& options);

class CheckpointQuantization final : public Quantization {
 public:
  CheckpointQuantization(const ConvertOptions& options, const TravellingConfig& config,
                         std::span<const Tensor> tensors);

  std::optional<OutputTensor> choose(const Tensor& tensor) override;
  std::vector<OutputTensor> parts_of(const OutputTensor& layer) const override;
  void warn_of_departures() const override;
  void label(Metadata& metadata) const override;
  std::optional<Json> settings() const override;

 private:
  bool is_quantized_by_default(const Tensor& tensor);
  bool loads_quantized(const Tensor& tensor) const;
  void check_loadable() const;
  void fit_blocks();
  void spare_lookalikes(std::span<const Tensor> tensors);
  DType decoded_dtype(const Tensor& tensor) const;

  const ConvertOptions& options_;
  const TravellingConfig& config_;
  Encoding type_;
  TypeOverrides overrides_;
  std::optional<transformers::Model> model_;
  std::vector<Tensor> chosen_;
  std::unordered_map<std::string, Encoding> types_;  // Of those, and of what --tensor-type names.
  std::vector<std::string> plain_modules_;
  uint64_t side_;  // Of a block of FP8.

  // For the warnings.
  std::vector<std::string> experts_;
  std::vector<std::string> conv1d_;
  std::vector<std::string> unfit_;
  std::vector<std::string> lookalikes_;
  std::vector<std::string> widened_;
};

}  // namespace ferry
