#include "models/family.h"

namespace ferry::models::qwen3_5 {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::qwen3_5
