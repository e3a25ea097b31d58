// Allocating the memory of large results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace ferry {

// Returns uninitialized blocks of the given sizes, aligned to 64 bytes, which are freed independently. The large blocks
// lie side by side in huge pages, which makes filling them several times as fast. Throws std::bad_alloc.
std::vector<std::shared_ptr<std::byte>> allocate_blocks(std::span<const uint64_t> sizes);

}  // namespace ferry
