// Files that an earlier output left in the destination's folder, and that readers would mix with the new output.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace ferry {

struct Superseded {
  // Files that would change the meaning of the new output, such as a raster's sidecars. They are renamed to hidden
  // names just before the commit, and renamed back if the commit fails.
  std::vector<std::string> overriding;
  // The files of the old output itself. They stay until the commit has succeeded, and are then removed in this order.
  std::vector<std::string> replaced;

  // Runs `commit`, and removes the files.
  void remove_around(const std::function<void()>& commit) const;
};

}  // namespace ferry
