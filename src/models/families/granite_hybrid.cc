#include "models/family.h"

namespace ferry::models::granite_hybrid {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::granite_hybrid
