// Each source in this folder takes the place of a part of the full library that the small library leaves out. It does
// the same work without that part's dependencies, or it refuses. sources.txt lists the rest of the small library.
#pragma once

#include <string_view>

#include "base/fail.h"

namespace ferry {

// Throws the UnsupportedError for an input, named `where`, that only the full library takes.
[[noreturn]] inline void fail_as_left_out(std::string_view where, std::string_view what, std::string_view remedy) {
  fail<UnsupportedError>("{}: the small build of tensorferry leaves out {}; {}", printable(where), what, remedy);
}

inline constexpr std::string_view kConvertFirst = "convert it to safetensors or GGUF with the tensorferry program";

}  // namespace ferry
