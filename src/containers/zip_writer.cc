
#include <algorithm>

#include "base/bytes.h"
#include "containers/zip.h"

namespace ferry::zip {
namespace {

constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kMadeOnUnix = 3 << 8;
constexpr uint16_t kFirstOfJanuary1980 = 0x21;
constexpr uint16_t kPaddingExtra = 0xD935;  // The extra field of Android's zipalign: an alignment, then padding.
constexpr uint64_t kLocalExtraSize = 4 + 16 + 4 + 2;

void append_shared_fields(std::string& out, const Member& member, bool sizes_in_zip64, uint64_t extra_size) {
  put<uint16_t>(out, kZip64Version);
  put<uint16_t>(out, kUtf8Flag);
  put<uint16_t>(out, member.method);
  put<uint16_t>(out, 0);  // Midnight.
  put<uint16_t>(out, kFirstOfJanuary1980);
  put<uint32_t>(out, member.crc);
  put<uint32_t>(out, sizes_in_zip64 ? kSeeZip64 : static_cast<uint32_t>(member.stored_size));
  put<uint32_t>(out, sizes_in_zip64 ? kSeeZip64 : static_cast<uint32_t>(member.size));
  put<uint16_t>(out, static_cast<uint16_t>(member.name.size()));
  put<uint16_t>(out, static_cast<uint16_t>(extra_size));
}

std::string zip64_extra(std::initializer_list<uint64_t> fields) {
  std::string out;
  put<uint16_t>(out, kZip64Extra);
  put<uint16_t>(out, static_cast<uint16_t>(8 * fields.size()));
  for (const uint64_t field : fields) put<uint64_t>(out, field);
  return out;
}

uint32_t narrow_or_defer(uint64_t value) { return static_cast<uint32_t>(std::min<uint64_t>(value, kSeeZip64)); }

}  // namespace

uint64_t local_header_size(std::string_view name, uint64_t padding) {
  return kLocalHeaderSize + name.size() + kLocalExtraSize + padding;
}

std::string local_header(const Member& member, uint64_t padding) {
  std::string out;
  put<uint32_t>(out, kLocalHeader);
  append_shared_fields(out, member, true, kLocalExtraSize + padding);
  out += member.name + zip64_extra({member.size, member.stored_size});
  put<uint16_t>(out, kPaddingExtra);
  put<uint16_t>(out, static_cast<uint16_t>(2 + padding));
  return out.append(2 + padding, '\0');
}

void append_directory_entry(std::string& directory, const Member& member) {
  constexpr uint32_t kRegularFileMode = 0100644;
  const bool wide = std::max({member.size, member.stored_size, member.header_offset}) >= kSeeZip64;
  const std::string extra = wide ? zip64_extra({member.size, member.stored_size, member.header_offset}) : "";
  put<uint32_t>(directory, kDirectoryEntry);
  put<uint16_t>(directory, kMadeOnUnix | kZip64Version);
  append_shared_fields(directory, member, wide, extra.size());
  directory.append(6, '\0');  // No comment, disk 0, binary.
  put<uint32_t>(directory, kRegularFileMode << 16);
  put<uint32_t>(directory, wide ? kSeeZip64 : static_cast<uint32_t>(member.header_offset));
  directory += member.name + extra;
}

std::string end_records(uint64_t count, uint64_t size, uint64_t offset) {
  constexpr uint64_t kMostCounted = 0xFFFF;
  std::string out;
  if (count >= kMostCounted || std::max(size, offset) >= kSeeZip64) {
    put<uint32_t>(out, kEnd64);
    put<uint64_t>(out, kEnd64Size - 12);  // The size of the rest of the record.
    put<uint16_t>(out, kMadeOnUnix | kZip64Version);
    put<uint16_t>(out, kZip64Version);
    put<uint64_t>(out, 0);  // The numbers of this disk and of the directory's disk.
    for (const uint64_t field : {count, count, size, offset}) put<uint64_t>(out, field);
    put<uint32_t>(out, kEnd64Locator);
    put<uint32_t>(out, 0);
    put<uint64_t>(out, offset + size);
    put<uint32_t>(out, 1);  // The number of disks.
  }
  put<uint32_t>(out, kEnd);
  put<uint32_t>(out, 0);
  for (int copy = 0; copy < 2; ++copy) put<uint16_t>(out, static_cast<uint16_t>(std::min(count, kMostCounted)));
  put<uint32_t>(out, narrow_or_defer(size));
  put<uint32_t>(out, narrow_or_defer(offset));
  put<uint16_t>(out, 0);  // No comment.
  return out;
}

}  // namespace ferry::zip
