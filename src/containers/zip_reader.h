// The directory of a zip archive.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/extent.h"
#include "tensorferry/open.h"

namespace ferry::zip {

struct Member {
  std::string name;  // UTF-8.
  uint16_t flags = 0;
  uint16_t method = 0;
  uint32_t crc = 0;
  uint64_t stored_size = 0;
  uint64_t size = 0;
  uint64_t header_offset = 0;
  uint64_t data_offset = 0;
};

bool starts_archive(std::string_view head);

// In the order of the file. Checks that each member lies inside the source and that no two overlap. If the archive is
// cut short, the TruncatedError names the first member that does not fit.
std::vector<Member> read_directory(const Source& source, const Limits& limits);

// Why the member cannot be read; empty if it can.
std::string why_unreadable(const Member& member);

// The member's contents, inflated as they are read, with a CRC that readers verify.
std::shared_ptr<const Extent> contents(std::shared_ptr<const Source> archive, Member member);

}  // namespace ferry::zip
