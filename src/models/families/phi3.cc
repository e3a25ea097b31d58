#include "models/family.h"

namespace ferry::models::phi3 {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::phi3
