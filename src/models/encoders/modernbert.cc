#include "models/family.h"

namespace ferry::models::modernbert {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::modernbert
