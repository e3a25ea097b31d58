#include "tensorferry/runtime.h"

namespace ferry {

std::string_view version() { return TENSORFERRY_VERSION; }

}  // namespace ferry
