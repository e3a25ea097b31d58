#include "models/family.h"

namespace ferry::models::glm4 {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::glm4
