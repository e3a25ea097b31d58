#pragma once

#include <string>

namespace ferry {

// Returns a hidden path in `folder` for an output that is being written and cannot be nameless. On macOS, where no file
// can be, this also removes such outputs that killed processes left in the folder.
std::string unfinished_path_in(const std::string& folder);

}  // namespace ferry
