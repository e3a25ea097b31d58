// Lists and opens the members of a zip archive, and builds the records of a new one.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/extent.h"
#include "tensorferry/open.h"

namespace ferry::zip {

// The constants of the zip format, from PKWARE's APPNOTE.TXT.
inline constexpr uint32_t kLocalHeader = 0x04034B50;
inline constexpr uint32_t kDirectoryEntry = 0x02014B50;
inline constexpr uint32_t kEnd = 0x06054B50;
inline constexpr uint32_t kEnd64 = 0x06064B50;
inline constexpr uint32_t kEnd64Locator = 0x07064B50;

// These sizes exclude the names, extra fields and comments that follow the records.
inline constexpr uint64_t kLocalHeaderSize = 30;
inline constexpr uint64_t kDirectoryEntrySize = 46;
inline constexpr uint64_t kEndSize = 22;
inline constexpr uint64_t kEnd64Size = 56;
inline constexpr uint64_t kEnd64LocatorSize = 20;

inline constexpr uint16_t kStored = 0;
inline constexpr uint16_t kDeflated = 8;

inline constexpr uint16_t kEncryptedFlag = 1;
inline constexpr uint16_t kSizesFollowFlag = 1 << 3;
inline constexpr uint16_t kUtf8Flag = 1 << 11;

inline constexpr uint16_t kZip64Extra = 1;
// A field that holds this marker has its real value in the zip64 extra field or record.
inline constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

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
  // Whether the archive is truncated. `members` then lists the members whose local headers were found, and the last of
  // them may be incomplete.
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

// Returns the member's contents, which are inflated as they are read. A reader of the extent can verify the CRC.
std::shared_ptr<const Extent> contents(std::shared_ptr<const Source> archive, Member member);

// The functions below build the records of an archive. The records hold a fixed timestamp and no owner, so the same
// members always give the same bytes.

// A local header's size depends only on the name and on `padding` (filler bytes), so its room can be reserved early.
std::string local_header(const Member& member, uint64_t padding);
uint64_t local_header_size(std::string_view name, uint64_t padding);

void append_directory_entry(std::string& directory, const Member& member);

// Returns the records that end an archive whose directory has `count` entries and `size` bytes at `offset`.
std::string end_records(uint64_t count, uint64_t size, uint64_t offset);

}  // namespace ferry::zip
