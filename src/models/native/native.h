// Meta and Mistral release their models in a "native" layout of their own: a params.json, and weights in files called
// consolidated.*. This folder presents such a source as the equivalent Hugging Face folder, with lazy tensors, so that
// the families need to know only one layout.
#pragma once

#include "models/model.h"
#include "models/native/slices.h"

namespace ferry::models::native {

inline constexpr std::string_view kEmbedding = "tok_embeddings.weight";

// Whether the source has a params.json and the native name for the embedding.
bool is_native(const Archive& source);

// Throws FormatError if the first layer's queries are only a part of those that `params` describes. Such tensors come
// from `slices` files of a set that has more.
void check_no_slice_is_missing(const TensorList& tensors, const Config& params, size_t slices, std::string_view where);

// Returns the source with transformers' names, layouts and config.json. A tensor with an unknown name keeps it, so that
// the family's check reports it. Calls `inexact` for each unknown setting.
Archive as_folder(const Archive& source, const Context& context);

}  // namespace ferry::models::native
