#include "encodings/strip_rounder.h"

namespace ferry {

std::unique_ptr<StripRounder> grid_rounder(Encoding /*encoding*/) { return nullptr; }

}  // namespace ferry
