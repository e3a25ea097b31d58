#include "models/family.h"

namespace ferry::models::granite {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::granite
