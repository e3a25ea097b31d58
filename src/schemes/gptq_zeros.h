// Decides how a GPTQ layer stores its zero points. Format v1 stores each zero point minus one, and v2 stores it as it
// is. A config often names the wrong format or none, and the wrong format shifts every weight by one quantization step.
#pragma once

#include <optional>
#include <string>

#include "tensor/dequantization.h"

namespace ferry::schemes {

enum class GptqFormat : uint8_t { kV1, kV2 };

// What the config and the metadata say about a layer.
struct GptqConfig {
  std::optional<GptqFormat> format;  // Empty if there is no config.
  bool format_is_forced = false;     // Whether the user gave the format, with --quantization-config.
  std::optional<bool> symmetric;
  bool by_gptqmodel = false;
};

// The layer decoded in both formats, and the data from which to choose between them.
struct GptqReadings {
  TensorDataPtr as_v1;
  TensorDataPtr as_v2;
  TensorDataPtr stored_zeros;  // [groups, out], unpacked.
  TensorDataPtr offsets;       // [out, in]: each code minus its stored zero point.
  uint32_t bits;
  uint32_t word_bits;
};

// Returns the layer decoded in the format that its data shows, or else in the format that `config` names. The choice is
// made from the whole layer when the tensor is first opened, so every slice agrees. If the format cannot be decided,
// opening throws InexactError, with a message that starts with `where`. Under `allow_inexact`, opening calls
// ReadContext::on_doubt instead.
TensorDataPtr gptq_data(GptqReadings readings, const GptqConfig& config, std::string where, bool allow_inexact);

}  // namespace ferry::schemes
