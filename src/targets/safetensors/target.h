// safetensors as transformers loads it.
#pragma once

#include "targets/target.h"

namespace ferry::safetensors {

extern const Target kTarget;
extern const Quantizer kQuantizer;

// Writes each layer of a quantized checkpoint as the tensors that it is stored as (its parts, such as codes and
// scales), renamed to follow the layer. A layer is decoded instead if readers could not recognize its parts.
Assignment keep_parts(const TypeRequest& request);

}  // namespace ferry::safetensors
