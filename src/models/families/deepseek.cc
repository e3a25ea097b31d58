#include "models/family.h"

namespace ferry::models::deepseek {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::deepseek
