#include "models/vision/tower.h"

namespace ferry::models::pixtral_tower {

std::vector<TowerFamily> families() { return {}; }

}  // namespace ferry::models::pixtral_tower
