#include "models/vision/tower.h"

namespace ferry::models::gemma4_tower {

std::vector<TowerFamily> families() { return {}; }

}  // namespace ferry::models::gemma4_tower
