// Quantizes a tensor into the output tensors of a layer, its "parts", such as codes and scales. The codes come first in
// each list, because writing them computes the scales that the other parts need.
#pragma once

#include "base/json.h"
#include "plan/layout.h"

namespace ferry::schemes {

struct Nf4Options {
  bool double_quant;
  DType dtype;  // The dtype that bitsandbytes will decode to: f32, f16 or bf16.
  bool measure;
};

// Encodes NF4, with the same codes and scales as bitsandbytes' quantize_4bit gives on a CPU.
std::vector<OutputTensor> nf4_parts(const Tensor& tensor, const Nf4Options& options);

// Encodes E4M3 as transformers does, with an f32 scale for each block of `side` x `side` in the last two axes.
std::vector<OutputTensor> fp8_parts(const Tensor& tensor, uint64_t side, bool measure);

// Each returns the "quantization_config" for a model's config. transformers leaves `plain_modules` unquantized.
Json nf4_settings(const Nf4Options& options, std::span<const std::string> plain_modules);
Json fp8_settings(uint64_t side, std::span<const std::string> plain_modules);

}  // namespace ferry::schemes
