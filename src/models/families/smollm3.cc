#include "models/family.h"

namespace ferry::models::smollm3 {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::smollm3
