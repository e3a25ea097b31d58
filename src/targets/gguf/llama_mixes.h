// The names that llama-quantize takes. A mix, such as Q4_K_M, gives most matrices its base type, and more bits to those
// that matter most (llama_rules.h).
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "models/gguf/llama_quantize.h"
#include "tensorferry/encoding.h"

namespace ferry::llama_quantize {

struct Mix {
  std::string_view name;
  Encoding base;
  FileType file_type;
  std::string_view alias = {};
  bool only_copy = false;  // True for COPY, which changes no type. Its `base` and `file_type` mean nothing.
};

std::span<const Mix> all_mixes();

// Returns the mix with that name, alias or file type number, in any case, or null.
const Mix* mix_named(std::string_view name);
// Does the same, but throws std::invalid_argument, with the valid names, if there is no such mix.
const Mix& find_mix(std::string_view name);
// Returns the mix whose name `word` misspells by at most two letters, besides case, underscores and dashes, or null.
const Mix* mix_like(std::string_view word);

// Returns the mix whose matrices are all `dtype`, or null.
const Mix* plain_mix(DType dtype);

// Returns the base type of that name, in any case. Throws std::invalid_argument, with the valid names.
Encoding find_type(std::string_view name);

// Returns the type that the mix gives to tensors that are no model. That is the type of the mix's own name if there is
// one, and otherwise its base type. The two differ for IQ2_S, whose base type is iq2_xs.
Encoding loose_type(const Mix& mix);

// Whether llama-quantize refuses to give `type` to a matrix inside the layers that has no imatrix entry.
bool requires_importance(const Mix& mix, Encoding type);

// Returns the type with smaller blocks that stands in for `type` where rows do not fit it, if there is such a type.
std::optional<Encoding> fallback_for(Encoding type);

}  // namespace ferry::llama_quantize
