#include "models/family.h"

namespace ferry::models::gpt_oss {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::gpt_oss
