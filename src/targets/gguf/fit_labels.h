// Names the result of --fit: by the nearest mix, and by rules that give the same types again.
#pragma once

#include <string>
#include <vector>

#include "targets/target.h"

namespace ferry::gguf {

// In both functions, `entries` is the report of the request's tensors, in their order.

// Returns the name of the mix that makes the model's size most alike. A mix for a special type, such as IQ2_M, counts
// only if some tensor has that type, and a float mix only if no tensor is quantized.
std::string nearest_mix(const TypeRequest& request, std::span<const Report::Entry> entries);

// Returns a rule of --tensor-type for each tensor that can take one. llama-quantize reads these rules too.
std::vector<std::string> type_rules(const TypeRequest& request, std::span<const Report::Entry> entries);

}  // namespace ferry::gguf
