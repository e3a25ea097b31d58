// Merging a LoRA adapter, as PEFT or MLX saves one, into the weights of any checkpoint. gguf.h builds on this for GGUF.
#pragma once

#include "models/lora/files.h"
#include "tensorferry/archive.h"
#include "tensorferry/open.h"

namespace ferry::models {
struct Model;
}  // namespace ferry::models

namespace ferry::lora {

// Whether the adapter has llama.cpp's form, and is for `with_gguf_adapter` in gguf.h.
inline bool is_gguf_adapter(const Archive& adapter) { return adapter.format == "gguf"; }

struct MergeOptions {
  // Whether a merged weight is rounded to its old 16-bit type. If not, it stays f32, so that a later cast rounds only
  // once.
  bool keeps_types;
  const Limits& limits;
  const WarningHandler& on_warning;
  bool allow_inexact = false;
  bool writes_tokenizer = true;  // False for an output that holds only tensors.
  // Whether the base was read from a GGUF, which has no vision tower and does not record whether its head was tied.
  bool from_gguf = false;
  // The model whose weights the base holds. It is needed if the base is from a GGUF and lacks a whole config.
  const models::Model* model = nullptr;
};

// Returns the base model with the adapter merged into it, as lazy tensors. The config is updated for a resized
// vocabulary, an untied head or a classifier's head. The adapter's tokenizer, if it has one, replaces the base's. If
// the adapter lies in the base's folder, the adapter's config and weights files are left out of the result.
//
// Throws FormatError if the adapter does not fit the base, and UnsupportedError for a variant that cannot be merged.
Archive merged(const Archive& base, const Archive& adapter, const MergeOptions& options);

// Records that the tensors of a merged model are read from the adapter's files too.
void add_adapter_as_input(Archive& merged, const Archive& adapter);

}  // namespace ferry::lora
