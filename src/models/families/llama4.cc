#include "models/family.h"

namespace ferry::models::llama4 {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::llama4
