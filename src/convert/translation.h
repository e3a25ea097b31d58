// What a conversion does to a model as a whole, before it looks at any one tensor: merging an adapter, and translating
// between a Hugging Face folder and GGUF or SBS.
#pragma once

#include <optional>

#include "plan/format.h"

namespace ferry {

// What is left to do is a plain conversion of these.
struct Translation {
  Archive archive;
  ConvertOptions options;
};

// Even one whose keys are incomplete, so that it gets an error and not a folder that nothing loads.
bool is_gguf_model(const Archive& source);

// Empty if neither the source nor the options need a change.
std::optional<Translation> translate(const Archive& source, const Format& format, const ConvertOptions& options,
                                     bool to_folder);

}  // namespace ferry
