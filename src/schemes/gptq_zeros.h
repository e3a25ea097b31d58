// Deciding how a GPTQ layer stores its zero points. Format v1 stores each less one, and v2 stores it as it is. Files
// are often labelled wrongly or not at all, and the wrong reading moves every weight by one step.
#pragma once

#include <optional>
#include <string>

#include "tensor/dequantization.h"

namespace ferry::schemes {

enum class GptqFormat : uint8_t { kV1, kV2 };

// What is said of a layer, apart from its tensors.
struct GptqClaims {
  std::optional<GptqFormat> format;  // Empty if there is no config.
  bool format_is_forced = false;     // The user gave it.
  std::optional<bool> symmetric;
  bool by_gptqmodel = false;
};

struct GptqReadings {
  TensorDataPtr as_v1;
  TensorDataPtr as_v2;
  TensorDataPtr stored_zeros;  // [groups, out], unpacked.
  TensorDataPtr offsets;       // [out, in]: each code less its stored zero point.
  uint32_t bits;
  uint32_t word_bits;
};

// The reading that the data calls for, or else the label. That is decided when the tensor is first opened, from the
// whole layer, so every slice agrees. If it cannot be decided, opening throws InexactError, with a message that starts
// with `where`; under `allow_inexact` it reports a doubt instead.
TensorDataPtr gptq_data(GptqReadings readings, const GptqClaims& claims, std::string where, bool allow_inexact);

}  // namespace ferry::schemes
