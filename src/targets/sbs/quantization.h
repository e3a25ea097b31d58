// --quantize for SBS.
#pragma once

#include "targets/quantization.h"
#include "targets/type_overrides.h"

namespace ferry {

// One of SBS's five types, in any case. Here "i8" means sbs_i8.
std::optional<Encoding> find_sbs_type(std::string_view name);

class SbsQuantization final : public Quantization {
 public:
  // Throws std::invalid_argument for a bad type or pattern. In a model, gemma.cpp's norms and biases are left alone.
  SbsQuantization(const ConvertOptions& options, bool model);

  std::optional<OutputTensor> choose(const Tensor& tensor) override;
  void warn_of_departures() const override;

 private:
  const ConvertOptions& options_;
  Encoding base_;
  TypeOverrides overrides_;
  bool model_;
  bool touched_any_ = false;
  bool touched_embedding_ = false;
};

}  // namespace ferry
