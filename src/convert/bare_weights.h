// "Bare weights" are a model's weights without its config.json. Converting only their tensors would make a file that no
// runtime loads, so these functions find the config in the weights' folder, or refuse the source.
#pragma once

#include "convert/job.h"

namespace ferry {

// Whether --include and --exclude leave a language model's embedding and first layer.
bool is_language_model(const Archive& source, const SourceOptions& options);

// If the user named a model's weights file and not its folder, attaches the folder's config.json or params.json, its
// tokenizer and its other files to `source`.
void attach_model_folder(Archive& source, const SourceOptions& options);

// Calls `inexact` if the selected tensors are a language model or a LoRA adapter, and neither the source's metadata nor
// --metadata sets general.architecture.
void refuse_bare_weights(const Archive& source, const SourceOptions& options);

}  // namespace ferry
