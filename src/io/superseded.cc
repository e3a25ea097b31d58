#include "io/superseded.h"

#include <filesystem>

#include "io/paths.h"

namespace ferry {

void Superseded::remove_around(const std::function<void()>& commit) const {
  std::error_code ignored;
  std::vector<std::string> hidden;
  try {
    for (const std::string& path : overriding) {
      std::string name = temporary_path_in(folder_of(path));
      rename_path(path, name);
      hidden.push_back(std::move(name));
    }
    commit();
  } catch (...) {
    for (size_t i = 0; i < hidden.size(); ++i) std::filesystem::rename(hidden[i], overriding[i], ignored);
    throw;
  }
  for (const std::string& path : hidden) std::filesystem::remove(path, ignored);
  for (const std::string& path : replaced) remove_tree(path);
}

}  // namespace ferry
