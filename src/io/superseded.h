// Files that an earlier output left beside the destination, and that readers would mix with a new one.
#pragma once

#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "io/paths.h"

namespace ferry {

struct Superseded {
  // Files that would change the meaning of the new output, such as a raster's sidecars. They are renamed to hidden
  // names just before the commit, and renamed back if the commit fails.
  std::vector<std::string> overriding;
  // The files of the old output itself. They stay until the commit has succeeded, and are then removed in this order.
  std::vector<std::string> replaced;

  // Runs `commit`, and removes the files.
  void remove_around(const std::function<void()>& commit) const {
    std::vector<std::string> hidden;
    try {
      for (const std::string& path : overriding) {
        std::string name = temporary_path_in(folder_of(path));
        rename_path(path, name);
        hidden.push_back(std::move(name));
      }
      commit();
    } catch (...) {
      for (size_t i = 0; i < hidden.size(); ++i) std::rename(hidden[i].c_str(), overriding[i].c_str());
      throw;
    }
    for (const std::string& path : hidden) std::remove(path.c_str());
    for (const std::string& path : replaced) remove_tree(path);
  }
};

}  // namespace ferry
