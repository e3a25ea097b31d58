// Lists and opens the members of a zip archive.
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
  // Whether the archive is truncated. `members` then has those whose headers were found; the last may be incomplete.
  bool cut = false;
  // Whether the source holds several archives end to end. `members` then belongs to the last complete archive.
  bool has_neighbours = false;
};

// Unless the archive is cut short, checks that each member lies inside the source and that no two overlap.
Listing list_members(const std::shared_ptr<const Source>& archive, const OpenOptions& options);

// Throws a TruncatedError for a listing that is `cut`. The message names the member at which the file ends.
[[noreturn]] void fail_truncated(const Source& source, const Listing& listing);

// Returns why the member cannot be read, or "" if it can.
std::string why_unreadable(const Member& member);

// Returns the member's contents, which are inflated as they are read. Their readers can verify the CRC.
std::shared_ptr<const Extent> contents(std::shared_ptr<const Source> archive, Member member);

}  // namespace ferry::zip
