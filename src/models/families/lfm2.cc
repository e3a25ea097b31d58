#include "models/family.h"

namespace ferry::models::lfm2 {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::lfm2
