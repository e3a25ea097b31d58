// Replacing several files of a folder by renames alone, where there are no symbolic links: on Windows, FAT and some
// network shares.
//
// Readers start from the last name, which is called the entry. It is a shard index, for example. The old files move
// aside, the entry first, into `.aside/ENTRY/` in the staging folder. The new files then move in, the entry last. So no
// reader can open a mixture, and a missing entry tells that the process was killed on the way.
#pragma once

#include <span>
#include <string>

namespace ferry {

// Moves `names` from `staged` to the folder `target`. If a move fails, this takes the others back and throws.
// Always call `restore_old_files` next.
void move_in_turn(const std::string& staged, const std::string& target, std::span<const std::string> names);

// Puts the old files back if `move_in_turn` was cut short, and removes them otherwise. If this throws, `staged` must
// not be removed.
void restore_old_files(const std::string& staged, const std::string& target);

}  // namespace ferry
