// Helpers for Sources. sources.cc also defines the memory sources that tensorferry/io.h declares.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorferry/io.h"

namespace ferry {

// Reads `size` bytes at `offset`. The caller must have checked that they lie inside `source`.
std::string read_string(const Source& source, uint64_t offset, uint64_t size);

// Throws FormatError if `source` is a Git LFS pointer. `head` is its first bytes.
void refuse_lfs_pointer(const Source& source, std::string_view head);

// Returns a source over `bytes`, which must outlive it.
std::shared_ptr<const Source> named_memory_source(std::span<const std::byte> bytes, std::string name);

// Returns a view of `size` bytes at `offset`. The caller must have checked that they lie inside `source`.
std::shared_ptr<const Source> part_of(const std::shared_ptr<const Source>& source, uint64_t offset, uint64_t size);

// Returns a view of the whole source, under another name and version.
std::shared_ptr<const Source> relabelled(const std::shared_ptr<const Source>& source, std::string name,
                                         std::string version);

// Returns a view of the parts laid end to end, under the first part's name.
std::shared_ptr<const Source> concatenate(std::vector<std::shared_ptr<const Source>> parts);

}  // namespace ferry
