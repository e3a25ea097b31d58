#include "models/family.h"

namespace ferry::models::qwen3_next {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::qwen3_next
