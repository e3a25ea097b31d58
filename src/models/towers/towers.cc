#include "models/vision/tower.h"

// Each row names a file of this folder, which defines `families()` in a namespace of the same name.
#define TENSORFERRY_TOWER_FILES(ROW) ROW(gemma3_tower) ROW(gemma4_tower) ROW(qwen_tower) ROW(pixtral_tower)

namespace ferry::models {

#define TENSORFERRY_DECLARE_TOWERS(file) \
  namespace file {                       \
  std::vector<TowerFamily> families();   \
  }
TENSORFERRY_TOWER_FILES(TENSORFERRY_DECLARE_TOWERS)

std::span<const TowerFamily> all_tower_families() {
  static const std::vector<TowerFamily> all = [] {
    std::vector<TowerFamily> list;
#define TENSORFERRY_APPEND_TOWERS(file) \
  for (TowerFamily & family : file::families()) list.push_back(std::move(family));
    TENSORFERRY_TOWER_FILES(TENSORFERRY_APPEND_TOWERS)
    return list;
  }();
  return all;
}

}  // namespace ferry::models
