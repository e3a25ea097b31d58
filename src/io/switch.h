// Replacing several files of a folder at one instant.
//
// Each file first becomes a symbolic link to `.current/NAME`, where `.current` is a link in the staging folder that
// points to a folder of the old files. Pointing `.current` at the new files then switches every name at once. Finally,
// each new file is renamed over its link. At every step, the names lead either all to the old contents or all to the
// new, so killing the process loses nothing.
#pragma once

#include <span>
#include <string>

namespace ferry {

// Switches `names` in `target` to the new files in its subfolder `staged`. Returns false, leaving the names alone, if a
// new file is missing or links are unsupported. After an exception, the names lead to the old files. Always call
// `settle_switch` next.
bool switch_files(const std::string& staged, const std::string& target, std::span<const std::string> names);

// Replaces any links that a switch left in `target` with the files that they lead to. If this throws, `staged` must not
// be removed.
void settle_switch(const std::string& staged, const std::string& target);

}  // namespace ferry
