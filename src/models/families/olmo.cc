#include "models/family.h"

namespace ferry::models::olmo {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::olmo
