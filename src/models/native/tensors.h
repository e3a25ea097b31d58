#pragma once

#include "models/native/native.h"

namespace ferry::models::native {

// Gives the stored tensors the names and layouts that they have in transformers. `has_head` is false if the head is to
// be left out, because it repeats the embedding.
TensorList folder_tensors(const TensorList& stored, const Config& params, bool has_head, const Context& context);

}  // namespace ferry::models::native
