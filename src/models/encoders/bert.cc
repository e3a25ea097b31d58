#include "models/family.h"

namespace ferry::models::bert {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::bert
