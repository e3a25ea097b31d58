#include "models/family.h"

namespace ferry::models::glm4_moe {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::glm4_moe
