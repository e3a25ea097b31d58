#pragma once

#include <span>
#include <string_view>

namespace ferry::fuzz {

struct Target {
  std::string_view name;
  // May throw ferry::Error, with a message that is safe to print. Any other exception or crash is a bug.
  void (*run)(std::string_view input);
};

std::span<const Target> all_targets();

// Aborts if `text` has a character, other than a line break, that a terminal would act on.
void check_printable(std::string_view text);

}  // namespace ferry::fuzz
