#include "models/family.h"

namespace ferry::models::qwen_moe {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::qwen_moe
