// Turns a path or a URL that a user gave into a Place.
#pragma once

#include <string>
#include <string_view>

#include "io/place.h"
#include "tensorferry/open.h"

namespace ferry::remote {

// Takes a path or any URL that `open` does. A malformed URL is std::invalid_argument.
Place locate(const std::string& location, const OpenOptions& options);

Place locate_on_web(std::string_view url, const OpenOptions& options);
// These functions take the text after "hf://", "s3://" and "ollama:".
Place locate_on_hub(std::string_view rest, const OpenOptions& options);
Place locate_in_s3(std::string_view rest, const OpenOptions& options);
Place locate_in_ollama(std::string_view name, const OpenOptions& options);

}  // namespace ferry::remote
