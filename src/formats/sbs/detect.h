// Tells an SBS file from other files, without reading it.
#pragma once

#include <string_view>

namespace ferry::sbs {

inline constexpr std::string_view kMagic = "SBS\n";

inline bool starts_sbs(std::string_view head) { return head.starts_with(kMagic); }

}  // namespace ferry::sbs
