// Replacing several files of a folder at one instant.
//
// Each name first becomes a symbolic link that leads, by way of one more link, to its old contents. Turning that one
// link to the new files switches them all. The files then take the places of the links. At every step the names lead to
// just the old contents or just the new, so a kill loses nothing.
#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace ferry {

// The new files are in `staged`, a subfolder of `target`. Returns false, and has changed nothing, if one is missing or
// there can be no links. After an exception the old files are in effect. Either way, call `settle_switch` next.
bool switch_files(const std::filesystem::path& staged, const std::filesystem::path& target,
                  std::span<const std::string> names);

// Puts whichever files are in effect in the places of their links, if a switch left any. If it throws, `staged`
// must not be removed.
void settle_switch(const std::filesystem::path& staged, const std::filesystem::path& target);

}  // namespace ferry
