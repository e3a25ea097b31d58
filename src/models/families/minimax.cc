#include "models/family.h"

namespace ferry::models::minimax {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::minimax
