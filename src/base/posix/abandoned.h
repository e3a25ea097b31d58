// Temporary files whose names tell which process writes them, so that a later process can remove what a kill left.
// Only a folder on a local disk may have them, since the number means nothing on another machine.
#pragma once

#include <string>

namespace ferry {

std::string path_owned_by(int process, const std::string& folder);

// Removes the files with such names whose processes have ended.
void remove_abandoned_files(const std::string& folder);

}  // namespace ferry
