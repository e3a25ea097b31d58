// Files that an earlier output left beside the destination, and that readers would mix with a new one.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace ferry {

struct Superseded {
  // These would change the meaning of the new output, as a raster's sidecars do. They get hidden names just before the
  // commit, and have their own back if that fails.
  std::vector<std::string> overriding;
  // These are the old output itself, so they stay until the new one is there. They are removed in this order.
  std::vector<std::string> replaced;

  // Runs `commit`, and removes the files.
  void remove_around(const std::function<void()>& commit) const;
};

}  // namespace ferry
