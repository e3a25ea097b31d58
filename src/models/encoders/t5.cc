#include "models/family.h"

namespace ferry::models::t5 {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::t5
