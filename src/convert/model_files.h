// What a model's translation needs of its folder, beyond the Archive.
#pragma once

#include <string>

#include "tensorferry/convert.h"

namespace ferry {

// Empty for one that is not from files.
std::string folder_of_source(const Archive& source);

// The folder's, or for a snapshot in the hub's cache, the repository's.
std::string model_name(const Archive& source);

// The folder `options.lora`, or the one that holds that file.
Archive open_adapter(const ConvertOptions& options);

}  // namespace ferry
