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
  bool has_crc = true;
};

bool starts_archive(std::string_view head);

struct Listing {
  std::vector<Member> members;  // In the order of the file.
  // The archive is cut short, so these are the members whose headers were found. The last may not fit.
  bool cut = false;
  // The source holds several archives end to end, and these are the members of the last whole one.
  bool has_neighbours = false;
};

// Unless the archive is cut short, checks that each member lies inside the source and that no two overlap.
Listing list_members(const std::shared_ptr<const Source>& archive, const OpenOptions& options);

// For a listing that is cut. Names the first member that does not fit.
[[noreturn]] void fail_truncated(const Source& source, const Listing& listing);

// Why the member cannot be read; empty if it can.
std::string why_unreadable(const Member& member);

// The member's contents, inflated as they are read, with a CRC that readers verify.
std::shared_ptr<const Extent> contents(std::shared_ptr<const Source> archive, Member member);

}  // namespace ferry::zip
