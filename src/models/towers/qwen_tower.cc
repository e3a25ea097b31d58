#include "models/vision/tower.h"

namespace ferry::models::qwen_tower {

std::vector<TowerFamily> families() { return {}; }

}  // namespace ferry::models::qwen_tower
