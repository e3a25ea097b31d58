#include "models/family.h"

namespace ferry::models::qwen_vl {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::qwen_vl
