#include "containers/zip.h"

#include <algorithm>
#include <optional>

#include "base/arithmetic.h"
#include "base/limits.h"
#include "codecs/inflater.h"
#include "io/cursor.h"
#include "io/sources.h"

namespace ferry::zip {
namespace {

struct Directory {
  uint64_t count;
  uint64_t size;
  uint64_t offset;
  uint64_t base = 0;  // Where the archive starts in the source. It is not 0 if it follows another archive.
  uint64_t end = 0;   // The offset just after the end record and its comment.
};

// A name that is not UTF-8 is in code page 437. (macOS writes UTF-8 without setting the flag for it.)
std::string decode_name(std::string_view stored) {
  return is_utf8(stored) ? std::string(stored) : to_utf8(std::string(stored), "CP437");
}

// Replaces each field that holds kSeeZip64 with its value from the zip64 extra field, which lists them in this order.
void apply_zip64(std::string_view extra, Member& member) {
  while (extra.size() >= 4) {
    std::string_view body = extra.substr(4, load<uint16_t>(&extra[2]));
    const size_t length = 4 + body.size();
    for (uint64_t* field : {&member.size, &member.stored_size, &member.header_offset}) {
      if (load<uint16_t>(extra.data()) != kZip64Extra || *field != kSeeZip64 || body.size() < 8) continue;
      *field = load<uint64_t>(body.data());
      body.remove_prefix(8);
    }
    extra.remove_prefix(length);
  }
}

struct Lengths {
  uint16_t name;
  uint16_t extra;
};

// Reads the fields that local headers and directory entries share.
Lengths read_shared_fields(Cursor& in, Member& member) {
  constexpr std::string_view kWhat = "a zip header";
  in.skip(2, kWhat);  // The version needed.
  member.flags = in.number<uint16_t>(kWhat);
  member.method = in.number<uint16_t>(kWhat);
  in.skip(4, kWhat);  // The time.
  member.crc = in.number<uint32_t>(kWhat);
  member.stored_size = in.number<uint32_t>(kWhat);
  member.size = in.number<uint32_t>(kWhat);
  return {in.number<uint16_t>(kWhat), in.number<uint16_t>(kWhat)};
}

void read_name_and_extra(Cursor& in, Lengths lengths, Member& member) {
  member.name = decode_name(in.bytes(lengths.name, "a member's name"));
  apply_zip64(in.bytes(lengths.extra, "the header of member " + quote(member.name)), member);
}

// Finds the data descriptor, which follows a member's data with its checksum and sizes, and returns where it ends.
std::optional<uint64_t> find_descriptor(const Source& source, Member& member, const Poll& poll) {
  constexpr uint64_t kLongest = 24;
  uint64_t step = 4096;
  for (uint64_t start = member.data_offset; start < source.size();
       start += step, step = std::min<uint64_t>(2 * step, 1 << 20)) {
    if (poll) poll();
    const std::string window = read_string(source, start, std::min(step + kLongest, source.size() - start));
    for (size_t at = window.find("PK\7\10"); at < step && at + 16 <= window.size();
         at = window.find("PK\7\10", at + 1)) {
      const uint64_t distance = start + at - member.data_offset;
      if (load<uint32_t>(&window[at + 8]) != static_cast<uint32_t>(distance)) continue;
      const bool narrow = at + kLongest > window.size() || window.compare(at + 16, 2, "PK") == 0;
      member.crc = load<uint32_t>(&window[at + 4]);
      member.stored_size = distance;
      member.size = narrow ? load<uint32_t>(&window[at + 12]) : load<uint64_t>(&window[at + 16]);
      return start + at + (narrow ? 16 : kLongest);
    }
  }
  member.stored_size = kSaturated;
  return std::nullopt;
}

// Lists the members of a truncated archive, which has lost its directory, to show where the file was cut.
std::vector<Member> walk_local_headers(const Source& source, const OpenOptions& options) {
  std::vector<Member> members;
  for (uint64_t position = 0; saturating_add(position, kLocalHeaderSize) <= source.size();) {
    if (options.poll) options.poll();
    check_tensor_count(options.limits, source.name(), members.size());
    Cursor in(source, position);
    if (in.number<uint32_t>("a zip header") != kLocalHeader) break;
    Member member;
    const Lengths lengths = read_shared_fields(in, member);
    if (in.position() + lengths.name + lengths.extra > source.size()) break;
    read_name_and_extra(in, lengths, member);
    member.data_offset = in.position();
    position = (member.flags & kSizesFollowFlag) != 0
                   ? find_descriptor(source, member, options.poll).value_or(kSaturated)
                   : saturating_add(member.data_offset, member.stored_size);
    members.push_back(std::move(member));
  }
  return members;
}

// Returns the four bytes at `offset` as a number, or 0 if the source ends before them.
uint32_t signature_at(const Source& source, uint64_t offset) {
  return saturating_add(offset, 4) <= source.size() ? load<uint32_t>(read_string(source, offset, 4).data()) : 0;
}

std::optional<Directory> find_directory(const Source& source) {
  // The end record is followed only by a comment, of up to 65,535 bytes.
  const uint64_t tail_start = source.size() - std::min(source.size(), kEndSize + 0xFFFF);
  const std::string tail = read_string(source, tail_start, source.size() - tail_start);
  for (size_t after = tail.size(); after >= kEndSize; --after) {
    const char* record = &tail[after - kEndSize];
    if (load<uint32_t>(record) != kEnd) continue;
    uint64_t position = tail_start + after - kEndSize;
    Directory directory{load<uint16_t>(record + 10), load<uint32_t>(record + 12), load<uint32_t>(record + 16)};

    if (position >= kEnd64Size + kEnd64LocatorSize) {
      const std::string locator = read_string(source, position - kEnd64LocatorSize, kEnd64LocatorSize);
      // The locator's offset of the zip64 end record is wrong if the archive was appended to another.
      const uint64_t adjacent = position - kEnd64Size - kEnd64LocatorSize;
      if (load<uint32_t>(locator.data()) == kEnd64Locator) {
        const auto is_end64 = [&](uint64_t at) { return at <= adjacent && signature_at(source, at) == kEnd64; };
        position = is_end64(adjacent) ? adjacent : load<uint64_t>(&locator[8]);
        if (!is_end64(position)) continue;
        const std::string wide = read_string(source, position, kEnd64Size);
        directory = {load<uint64_t>(&wide[32]), load<uint64_t>(&wide[40]), load<uint64_t>(&wide[48])};
      }
    }
    directory.end = tail_start + after + load<uint16_t>(record + 20);
    // Data can look like an end record by chance; a real one comes right after its directory.
    if (saturating_add(directory.offset, directory.size) == position) return directory;
    if (directory.size >= kDirectoryEntrySize && saturating_add(directory.offset, directory.size) < position &&
        signature_at(source, position - directory.size) == kDirectoryEntry && after == tail.size()) {
      directory.base = position - directory.size - directory.offset;
      directory.offset += directory.base;
      return directory;
    }
  }
  return std::nullopt;
}

Member read_entry(Cursor& in) {
  constexpr std::string_view kWhat = "the zip directory";
  if (in.number<uint32_t>(kWhat) != kDirectoryEntry) in.fail("the zip directory is corrupt");
  in.skip(2, kWhat);  // The version that made it.
  Member member;
  const Lengths lengths = read_shared_fields(in, member);
  const auto comment_length = in.number<uint16_t>(kWhat);
  in.skip(8, kWhat);  // The disk and the attributes.
  member.header_offset = in.number<uint32_t>(kWhat);
  read_name_and_extra(in, lengths, member);
  in.skip(comment_length, kWhat);
  return member;
}

// Sets `data_offset` from the local header, and checks that the data ends by `end`, where the next record starts.
void locate_data(const Source& source, Member& member, uint64_t end) {
  const auto corrupt = [&](std::string_view fault) {
    fail_in(source, "member {} is corrupt: {}", quote(member.name), fault);
  };
  if (saturating_add(member.header_offset, kLocalHeaderSize) > end) corrupt("it overlaps what follows it");
  Cursor in(source, member.header_offset);
  if (in.number<uint32_t>("a zip header") != kLocalHeader) corrupt("it has no header");
  Member local;
  const Lengths lengths = read_shared_fields(in, local);
  member.data_offset = in.position() + lengths.name + lengths.extra;
  if (saturating_add(member.data_offset, member.stored_size) > end) corrupt("it overlaps what follows it");
  // The CRC does not cover the name, so the local header's name is compared with the directory's instead.
  local.name = decode_name(in.bytes(lengths.name, "a member's name"));
  if (local.name != member.name) corrupt("its own header calls it " + quote(local.name));

  if (!why_unreadable(member).empty()) return;
  const uint64_t most = saturating_mul(member.stored_size, member.method == kStored ? 1 : Inflater::kMostExpansion);
  if (member.size > most || (member.method == kStored && member.size != member.stored_size)) {
    corrupt(fmt::format("{} stored bytes cannot hold the {} that it declares", member.stored_size, member.size));
  }
}

// Returns whether another zip archive lies directly before or after this one.
bool has_neighbour(const Source& source, const Directory& directory, uint64_t first_member) {
  return directory.base != 0 || (first_member >= kEndSize && signature_at(source, first_member - kEndSize) == kEnd) ||
         signature_at(source, directory.end) == kLocalHeader;
}

}  // namespace

bool starts_archive(std::string_view head) {
  return head.size() >= 4 && (load<uint32_t>(head.data()) == kLocalHeader || load<uint32_t>(head.data()) == kEnd);
}

Listing list_members(const std::shared_ptr<const Source>& archive, const OpenOptions& options) {
  constexpr uint64_t kWithArrayHeader = 2048;
  const Source& source = *archive;
  const Limits& limits = options.limits;
  const std::optional<Directory> directory = find_directory(source);
  if (!directory) return {walk_local_headers(source, options), true};
  check_tensor_count(limits, source.name(), directory->count);
  check_header_size(limits, source.name(), directory->size);

  std::vector<Member> members;
  Cursor in(source, directory->offset);
  while (in.position() < directory->offset + directory->size) {
    members.push_back(read_entry(in));
    members.back().header_offset = saturating_add(members.back().header_offset, directory->base);
    members.back().has_crc = options.verify;
    check_tensor_count(limits, source.name(), members.size());
  }
  // A writer without zip64 stores the number of members modulo 65,536.
  if (members.size() != directory->count && members.size() % 0x10000 != directory->count) {
    in.fail("the zip directory is corrupt: it declares {} members and lists {}", directory->count, members.size());
  }

  std::ranges::stable_sort(members, {}, &Member::header_offset);
  ReadList headers;
  for (const Member& member : members) headers.add(archive, member.header_offset, kWithArrayHeader);
  const ReadAhead ahead(headers);
  for (size_t i = 0; i < members.size(); ++i) {
    const uint64_t next = i + 1 < members.size() ? members[i + 1].header_offset : kSaturated;
    locate_data(source, members[i], std::min(next, directory->offset));
    if (options.poll) options.poll();
  }
  const bool neighbours = has_neighbour(source, *directory, members.empty() ? 0 : members[0].header_offset);
  return {.members = std::move(members), .has_neighbours = neighbours};
}

void fail_truncated(const Source& source, const Listing& listing) {
  const Member* last = listing.members.empty() ? nullptr : &listing.members.back();
  const uint64_t end = last == nullptr ? 0 : saturating_add(last->data_offset, last->stored_size);
  if (end > source.size() && end != kSaturated) ferry::fail_truncated(source, "member " + quote(last->name), end);
  const std::string where =
      last == nullptr ? "" : fmt::format(" {} member {}", end == kSaturated ? "in" : "after", quote(last->name));
  fail_in<TruncatedError>(
      source, "truncated{}: the zip directory is missing from the {} bytes found; download or copy it again", where,
      source.size());
}

std::string why_unreadable(const Member& member) {
  if ((member.flags & kEncryptedFlag) != 0) return "encrypted";
  switch (member.method) {
    case kStored:
    case kDeflated: return {};
    case 9: return "compressed with Deflate64";
    case 12: return "compressed with bzip2";
    case 14: return "compressed with LZMA";
    case 93: return "compressed with Zstandard";
    case 95: return "compressed with XZ";
    default: return fmt::format("compressed with method {}", member.method);
  }
}

}  // namespace ferry::zip
