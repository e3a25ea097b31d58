#pragma once

#include <span>
#include <string_view>

namespace ferry::fuzz {

struct Target {
  std::string_view name;
  // It may throw ferry::Error, with a message that is safe to print. Anything else is a finding.
  void (*run)(std::string_view input);
};

std::span<const Target> all_targets();

// Aborts unless a terminal would show it as it is.
void check_printable(std::string_view text);

}  // namespace ferry::fuzz
