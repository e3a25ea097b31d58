#pragma once

#include <memory>

#include "remote/download.h"
#include "tensorferry/io.h"

namespace ferry::remote {

// The first request holds most headers; or, for a file that will all be read, enough to last until the next are
// answered.
inline constexpr uint64_t kHeaderRequest = 32 << 10;
inline constexpr uint64_t kEagerRequest = 40 << 20;

// How to read a file that has neither an ETag nor a Last-Modified, so that nothing shows its ranges to be of one
// version.
enum class Unversioned : uint8_t { kInRanges, kInOneAnswer };

// Asks for the start of the file, and returns once the answer has told its size, so `resource->identity` is set.
std::shared_ptr<const Source> http_source(const std::shared_ptr<Resource>& resource, uint64_t first_request,
                                          Unversioned unversioned = Unversioned::kInRanges);

}  // namespace ferry::remote
