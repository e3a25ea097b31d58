#include "models/family.h"

namespace ferry::models::gpt2 {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::gpt2
