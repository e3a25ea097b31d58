// Base64 with padding, as RFC 4648 defines it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ferry {

// Returns nothing unless `text` is padded base64. Whitespace in it is skipped.
std::optional<std::string> from_base64(std::string_view text);
std::string to_base64(std::string_view bytes);

}  // namespace ferry
