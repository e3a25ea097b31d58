#include "models/family.h"

namespace ferry::models::nemotron_h {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::nemotron_h
