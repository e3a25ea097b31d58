#pragma once

#include <memory>

#include "remote/download.h"
#include "tensorferry/io.h"

namespace ferry::remote {

// The sizes of a file's first request. kHeaderRequest is enough for the headers of most tensor files. kEagerRequest is
// for a file that will be read in full, and keeps the connection busy until the next requests are answered.
inline constexpr uint64_t kHeaderRequest = 32 << 10;
inline constexpr uint64_t kEagerRequest = 40 << 20;

// How to read a file that has neither an ETag nor a Last-Modified. Separate range requests could then return bytes of
// different versions without notice. kInRanges accepts that risk, and kInOneAnswer reads the file from one response.
enum class Unversioned : uint8_t { kInRanges, kInOneAnswer };

// Requests the start of the file, and returns once the file's size is known. `resource->identity` is then set.
std::shared_ptr<const Source> http_source(const std::shared_ptr<Resource>& resource, uint64_t first_request,
                                          Unversioned unversioned = Unversioned::kInRanges);

}  // namespace ferry::remote
