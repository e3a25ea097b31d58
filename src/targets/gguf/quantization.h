// --quantize for GGUF, with llama-quantize's options.
#pragma once

#include <map>
#include <span>

#include "targets/gguf/imatrix.h"
#include "targets/gguf/llama_types.h"
#include "targets/quantization.h"
#include "targets/type_overrides.h"

namespace ferry {

class GgufQuantization final : public Quantization {
 public:
  // `model` is the metadata if the output is a GGUF model, and else null.
  GgufQuantization(const ConvertOptions& options, const Metadata* model, std::span<const Tensor> tensors);

  std::optional<OutputTensor> choose(const Tensor& tensor) override;
  void warn_of_departures() const override;
  void label(Metadata& metadata) const override { record(imatrix_, metadata); }

 private:
  bool touches(const Tensor& tensor) const;
  Encoding wanted_type(const Tensor& tensor);
  Encoding fitting_type(const Shape& shape, Encoding wanted) const;
  std::shared_ptr<const Importance> importance_for(const Tensor& tensor, Encoding type);
  std::string lack_of_importance() const;

  const ConvertOptions& options_;
  const llama_quantize::Mix& mix_;
  TypeOverrides overrides_;
  const Imatrix imatrix_;
  std::optional<llama_quantize::Mixer> mixer_;  // For a model.

  // The names of tensors, for the warnings.
  std::map<std::string, std::vector<std::string>> unfit_;  // Loose tensors that fit no block, by the reason.
  std::vector<std::string> without_importance_;
  std::vector<std::string> lacking_importance_;  // Those that have to have one.
  std::vector<llama_quantize::Role> overridden_;
  bool touched_any_ = false;
  bool used_base_ = false;
  bool used_dtype_ = false;
  bool used_importance_ = false;
};

}  // namespace ferry
