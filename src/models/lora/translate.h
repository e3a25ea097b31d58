// Translates an adapter between PEFT's or MLX's form and llama.cpp's, without merging it. `base` is a GGUF, or has a
// config.json among its attachments. The factors are lazy f32 tensors.
//
// Both functions throw FormatError if the adapter does not fit the base.
#pragma once

#include "models/model.h"

namespace ferry::lora {

// Returns the GGUF that llama.cpp's --lora loads. Calls `inexact` for each part of the adapter that llama.cpp would not
// apply, and leaves it out. If the base has tensors, the adapter's copies of whole weights are compared with them.
// `name` is the adapter's, unless its model card has a better one. It is defined in to_gguf.cc.
Archive as_gguf_adapter(const Archive& adapter, const Archive& base, std::string_view name,
                        const models::Context& context);

// Returns the folder that PEFT loads. It is defined in to_peft.cc.
Archive as_peft_adapter(const Archive& adapter, const Archive& base, const models::Context& context);

}  // namespace ferry::lora
