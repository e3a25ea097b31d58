#include "formats/sbs/directory.h"

#include <algorithm>
#include <unordered_set>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/limits.h"
#include "io/sources.h"

namespace ferry::sbs {
namespace {

constexpr uint64_t kHeaderBytes = 16;
constexpr uint64_t kEntryBytes = 32;
constexpr uint64_t kFileAlignment = 65536;

struct Header {
  bool has_magic;
  uint64_t count;
  uint64_t file_size;
};

Header read_header(const Source& source, uint64_t offset) {
  const std::string bytes = read_string(source, offset, kHeaderBytes);
  return {bytes.starts_with(kMagic), load<uint32_t>(&bytes[4]), load<uint64_t>(&bytes[8])};
}

// Returns the header that has the count of blobs and the file's size. It starts a V1 file, and ends a V2 file. Sets
// `at_end` to whether the file is V2.
Header find_header(const Source& source, bool& at_end) {
  if (source.size() < kHeaderBytes) fail_truncated(source, "the header", kHeaderBytes);
  const Header first = read_header(source, 0);
  at_end = first.count == 0 && first.file_size == kFileAlignment;
  if (!at_end) {
    if (first.file_size > source.size()) fail_truncated(source, "the header", first.file_size);
    return first;
  }
  const Header last = read_header(source, source.size() - kHeaderBytes);
  if (!last.has_magic || last.count == 0) {
    fail_in<TruncatedError>(source,
                            "truncated: its {} bytes do not end in the directory of an SBS file; download or copy it "
                            "again, or let the program that writes it finish",
                            source.size());
  }
  if (last.file_size != source.size())
    fail_in(source, "its header says that it has {} bytes, but it has {}", last.file_size, source.size());
  return last;
}

std::string header_bytes(size_t count, uint64_t file_size) {
  std::string bytes(kMagic);
  put<uint32_t>(bytes, static_cast<uint32_t>(count));
  put<uint64_t>(bytes, file_size);
  return bytes;
}

std::string directory_bytes(std::span<const Blob> blobs) {
  std::string bytes;
  for (const Blob& blob : blobs) (bytes += blob.key).append(kKeyBytes - blob.key.size(), '\0');
  for (const Blob& blob : blobs) {
    put<uint64_t>(bytes, blob.offset);
    put<uint64_t>(bytes, blob.size);
  }
  return bytes;
}

uint64_t padded_directory_size(size_t count) { return round_up(kHeaderBytes + kEntryBytes * count, kBlobAlignment); }

// Refuses blobs that overlap, since they indicate damage and would let a small file expand into a huge output.
void check_places(const Source& source, std::vector<Blob> blobs, uint64_t start, uint64_t end) {
  std::ranges::sort(blobs, {}, [](const Blob& blob) { return std::pair(blob.offset, blob.size); });
  for (const Blob& blob : blobs) {
    if (blob.offset < start || saturating_add(blob.offset, blob.size) > end) {
      fail_in(source, "the blob {}, of {} bytes at {}, does not lie in the free bytes from {} to {}", quote(blob.key),
              blob.size, blob.offset, start, end);
    }
    start = blob.offset + blob.size;
  }
}

}  // namespace

std::vector<Blob> read_directory(const OpenContext& context) {
  const Source& source = *context.source;
  bool at_end = false;
  const Header header = find_header(source, at_end);
  const uint64_t size = header.count * kEntryBytes;
  const uint64_t overhead = size + (at_end ? 2 : 1) * kHeaderBytes;
  if (overhead > header.file_size) {
    fail_in(source, "a directory of {} does not fit in its {} bytes", count_of(header.count, "blob"), header.file_size);
  }
  check_tensor_count(context.options.limits, source.name(), header.count);
  check_header_size(context.options.limits, source.name(), size);

  const uint64_t offset = at_end ? header.file_size - kHeaderBytes - size : kHeaderBytes;
  const std::string bytes = read_string(source, offset, size);
  std::vector<Blob> blobs;
  std::unordered_set<std::string> keys;
  for (uint64_t i = 0; i < header.count; ++i) {
    const std::string_view padded = std::string_view(bytes).substr(i * kKeyBytes, kKeyBytes);
    const char* place = &bytes[header.count * kKeyBytes + i * 2 * sizeof(uint64_t)];
    blobs.push_back({std::string(padded.substr(0, padded.find('\0'))), load<uint64_t>(place),
                     load<uint64_t>(place + sizeof(uint64_t))});
    if (!keys.insert(blobs.back().key).second) fail_in(source, "two blobs have the key {}", quote(blobs.back().key));
  }
  check_places(source, blobs, at_end ? kHeaderBytes : overhead, at_end ? offset : header.file_size);
  return blobs;
}

std::string v1_start(std::span<Blob> blobs) {
  uint64_t end = padded_directory_size(blobs.size());
  for (Blob& blob : blobs) {
    blob.offset = end;
    end += round_up(blob.size, kBlobAlignment);
  }
  std::string bytes = header_bytes(blobs.size(), end) + directory_bytes(blobs);
  bytes.resize(padded_directory_size(blobs.size()));
  return bytes;
}

std::string v2_start() {
  std::string bytes = header_bytes(0, kFileAlignment);
  bytes.resize(kBlobAlignment);
  return bytes;
}

std::string v2_ending(std::span<const Blob> blobs) {
  const uint64_t end = blobs.back().offset + blobs.back().size;
  const uint64_t size = round_up(round_up(end, kBlobAlignment) + padded_directory_size(blobs.size()), kFileAlignment);
  const std::string last = directory_bytes(blobs) + header_bytes(blobs.size(), size);
  return std::string(size - end - last.size(), '\0') + last;
}

}  // namespace ferry::sbs
