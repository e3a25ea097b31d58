// Helpers for Sources. The memory sources of tensorferry/io.h are defined beside them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorferry/io.h"

namespace ferry {

// `size` bytes at `offset`, which the caller has checked to lie inside `source`.
std::string read_string(const Source& source, uint64_t offset, uint64_t size);

// Throws FormatError if `head`, with which the source starts, is that of a Git LFS pointer.
void refuse_lfs_pointer(const Source& source, std::string_view head);

// Borrows `bytes`, as memory_source does.
std::shared_ptr<const Source> named_memory_source(std::span<const std::byte> bytes, std::string name);

// `size` bytes at `offset`, which the caller has checked too.
std::shared_ptr<const Source> part_of(const std::shared_ptr<const Source>& source, uint64_t offset, uint64_t size);

// The same bytes.
std::shared_ptr<const Source> relabelled(const std::shared_ptr<const Source>& source, std::string name,
                                         std::string version);

// The parts end to end, under the first one's name.
std::shared_ptr<const Source> concatenate(std::vector<std::shared_ptr<const Source>> parts);

}  // namespace ferry
