// Builds the records of a zip archive. They hold no time or owner, so the same members give the same bytes.
#pragma once

#include <string>

#include "containers/zip_reader.h"

namespace ferry::zip {

// A local header's size depends only on the name and on `padding` (filler bytes), so its room can be reserved early.
std::string local_header(const Member& member, uint64_t padding);
uint64_t local_header_size(std::string_view name, uint64_t padding);

void append_directory_entry(std::string& directory, const Member& member);

// Returns the records that end an archive whose directory has `count` entries and `size` bytes at `offset`.
std::string end_records(uint64_t count, uint64_t size, uint64_t offset);

}  // namespace ferry::zip
