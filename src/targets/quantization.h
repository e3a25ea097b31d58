// What --quantize and the options that go with it ask of each tensor. Each format that quantizes has its own rules.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "plan/format.h"
#include "targets/travelling_config.h"

namespace ferry {

// Throws std::invalid_argument for options that are wrong whatever the source holds.
void check_quantize_options(const Format& format, const ConvertOptions& options);

class Quantization {
 public:
  virtual ~Quantization() = default;

  // Call it for each tensor in turn. Empty for one that it leaves alone.
  virtual std::optional<OutputTensor> choose(const Tensor& tensor) = 0;
  // What is written for one that it chose.
  virtual std::vector<OutputTensor> parts_of(const OutputTensor& chosen) const { return {chosen}; }
  // Of all that did not go as it was asked.
  virtual void warn_of_departures() const = 0;
  // Adds the keys that tell how the file was quantized.
  virtual void label(Metadata& /*metadata*/) const {}
  // The same for a model's config.json.
  virtual std::optional<Json> settings() const { return std::nullopt; }
};

// Throws Error if that would quantize a tensor again, and the options do not allow it.
void check_requantizing(const Tensor& tensor, Encoding target, const ConvertOptions& options);

}  // namespace ferry
