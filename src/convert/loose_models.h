// A source that goes to GGUF without a config.json may still be a model, of which the bare tensors would make a file
// that nothing loads. These functions find what such a source lacks, or refuse it.
#pragma once

#include "tensorferry/convert.h"

namespace ferry {

// For a model's weights file that was given alone, attaches the files of its folder. Returns whether it did.
bool attach_model_folder(Archive& source, const ConvertOptions& options);

// Calls `inexact` if the chosen tensors are a language model or its adapter, and nothing names their architecture.
void refuse_loose_model(const Archive& source, const ConvertOptions& options);

// Whether the source is a GGUF whose keys became text, as they do in safetensors.
bool has_gguf_keys_as_text(const Archive& source);

// Gives such a source the types that llama.cpp needs of its keys and of its norms, and a true general.file_type.
void restore_gguf(Archive& source);

}  // namespace ferry
