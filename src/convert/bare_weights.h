// A source without a config.json may still be a model's weights, whose tensors alone would make a file that no runtime
// loads. These functions find the config of such a source, or refuse the source.
#pragma once

#include "convert/job.h"

namespace ferry {

// For a model's weights file that was given alone, attaches the files of its folder. Returns whether it did.
bool attach_model_folder(Archive& source, const SourceOptions& options);

// Calls `inexact` if the selected tensors are a language model or its adapter, and nothing names their architecture.
void refuse_bare_weights(const Archive& source, const SourceOptions& options);

}  // namespace ferry
