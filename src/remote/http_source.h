#pragma once

#include <memory>

#include "remote/download.h"
#include "tensorferry/io.h"

namespace ferry::remote {

// Asks for the start of the file, and returns once the answer has told its size, so `resource->identity` is set.
std::shared_ptr<const Source> http_source(const std::shared_ptr<Resource>& resource);

}  // namespace ferry::remote
