#pragma once

#include <string_view>

#include "tensorferry/io.h"

namespace ferry {

// Says what a source is, given its first bytes, when it is in none of our formats.
[[noreturn]] void fail_unrecognized(const Source& source, std::string_view head);

}  // namespace ferry
