// Writes a tensor as the parts of a quantized layer. Each function returns first the part that the others depend on.
#pragma once

#include "base/json.h"
#include "plan/layout.h"

namespace ferry::schemes {

struct Nf4Options {
  bool double_quant;
  DType dtype;  // What bitsandbytes is to decode to: f32, f16 or bf16.
  bool measure;
};

// The codes and scales are those of bitsandbytes' quantize_4bit on a CPU.
std::vector<OutputTensor> nf4_parts(const Tensor& tensor, const Nf4Options& options);

// E4M3 with an f32 scale for each square of that side in the last two axes, as transformers makes them.
std::vector<OutputTensor> fp8_parts(const Tensor& tensor, uint64_t side, bool measure);

// A model's "quantization_config". `plain_modules` are those that transformers is to leave as they are.
Json nf4_settings(const Nf4Options& options, std::span<const std::string> plain_modules);
Json fp8_settings(uint64_t side, std::span<const std::string> plain_modules);

}  // namespace ferry::schemes
