#include "io/superseded.h"

#include "io/paths.h"

namespace ferry {

void Superseded::remove_around(const std::function<void()>& commit) const {
  std::vector<std::string> hidden;
  try {
    for (const std::string& path : overriding) {
      std::string name = temporary_path_in(folder_of(path));
      rename_path(path, name);
      hidden.push_back(std::move(name));
    }
    commit();
  } catch (...) {
    for (size_t i = 0; i < hidden.size(); ++i) try_rename(hidden[i], overriding[i]);
    throw;
  }
  for (const std::string& path : hidden) try_remove(path);
  for (const std::string& path : replaced) remove_tree(path);
}

}  // namespace ferry
