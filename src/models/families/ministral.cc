#include "models/family.h"

namespace ferry::models::ministral {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::ministral
