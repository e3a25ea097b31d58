#include "io/move_in_turn.h"

#include <algorithm>
#include <vector>

#include "io/paths.h"

namespace ferry {
namespace {

constexpr std::string_view kAside = ".aside";

struct Move {
  std::string from;
  std::string to;
  const std::string& label;  // The file's name in the target folder.
};

}  // namespace

void move_in_turn(const std::string& staged, const std::string& target, std::span<const std::string> names) {
  std::vector<Move> moves;
  // A single file replaces its old version in one rename.
  for (size_t i = names.size() > 1 ? names.size() : 0; i-- > 0;) {
    const std::string path = join_path(target, names[i]);
    if (!path_exists(path)) continue;
    const std::string aside = join_path(join_path(staged, kAside), names.back());
    if (moves.empty()) {
      for (const std::string& folder : {parent_path(aside), aside}) create_folder(folder);
    }
    moves.push_back({path, join_path(aside, names[i]), names[i]});
  }
  for (const std::string& name : names) moves.push_back({join_path(staged, name), join_path(target, name), name});

  for (size_t done = 0; done < moves.size(); ++done) {
    const std::error_code error = try_rename(moves[done].from, moves[done].to);
    if (!error) continue;
    // The first failure ends the way back, so that the old entry never returns without the rest.
    for (size_t i = done; i-- > 0;) {
      if (try_rename(moves[i].to, moves[i].from)) break;
    }
    fail_system(error, "create", join_path(target, moves[done].label));
  }
}

void restore_old_files(const std::string& staged, const std::string& target) {
  const std::string root = join_path(staged, kAside);
  if (entry_kind(root) == PathKind::kAbsent) return;
  for (const std::string& entry : list_folder(root)) {
    if (entry_kind(join_path(target, entry)) != PathKind::kAbsent) continue;
    const std::string aside = join_path(root, entry);
    if (!is_folder(aside)) continue;  // On some disks, macOS keeps a folder's attributes in a file beside it.
    std::vector<std::string> names = list_folder(aside);
    std::stable_partition(names.begin(), names.end(), [&](const std::string& name) { return name != entry; });
    for (const std::string& name : names) rename_path(join_path(aside, name), join_path(target, name));
  }
  remove_tree(root);
}

}  // namespace ferry
