// What a conversion does for the sake of one output format. It may know of models, which a Format does not.
#pragma once

#include "convert/select.h"
#include "targets/quantization.h"

namespace ferry {

// The calls come in this order.
class Target {
 public:
  virtual ~Target() = default;

  // Whether it stores a quantized checkpoint's layers, as their parts.
  virtual bool holds_parts() const { return false; }
  // Gives the tensors the order and the shapes that its runtime needs. Returns whether they are a model.
  virtual bool prepare(std::vector<Tensor>& /*tensors*/, Metadata& /*metadata*/,
                       const ConvertOptions& /*options*/) const {
    return false;
  }
  // For --quantize. `model` is the output's metadata if that is a model's, and else null.
  virtual std::unique_ptr<Quantization> quantization(const ConvertOptions& /*options*/, const Metadata* /*model*/,
                                                     const TravellingConfig& /*config*/,
                                                     std::span<const Tensor> /*tensors*/) const {
    return nullptr;
  }
  // Whether --dtype applies to that tensor of a model.
  virtual bool may_cast(const Tensor& /*tensor*/, const ConvertOptions& /*options*/) const { return true; }
  // For a tensor whose encoding the format lacks, one that it is meant to have there, and that needs no warning.
  virtual std::optional<Encoding> usual_encoding(const Tensor& /*tensor*/) const { return std::nullopt; }
  // Labels the output, and warns of what its runtime would refuse. `quantization` may be null.
  // By default, it keeps a raster's metadata true of its pixels.
  virtual void finish(Selection& selection, const Quantization* quantization, const ConvertOptions& options) const;
};

const Target& target_of(const Format& format);

}  // namespace ferry
