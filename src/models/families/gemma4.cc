#include "models/family.h"

namespace ferry::models::gemma4 {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::gemma4
