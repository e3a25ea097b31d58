// A tensor's offset counts from the start of the data, so the tensor table stays valid wherever the data moves. The
// data starts at the first multiple of the alignment after the table, and ggml allows no other gap before a tensor. So
// only a key can pad the header.
#include "formats/gguf/edit.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "formats/gguf/gguf.h"
#include "io/sources.h"
#include "tensor/identical.h"
#include "tensor/value.h"

namespace ferry::gguf {
namespace {

uint64_t alignment_in(const Metadata& metadata) {
  const Value* value = metadata.find(kAlignmentKey);
  if (value == nullptr) return kDefaultAlignment;
  return value->get_if<uint32_t>() != nullptr ? *value->get_if<uint32_t>() : 0;
}

// Refuses to change the keys that say where the tensors are.
void check_layout_is_kept(const Source& source, const Metadata& before, const Metadata& after) {
  if (alignment_in(after) != alignment_in(before)) {
    fail_in<UnsupportedError>(source, "its tensors are laid out for {}, the u32 {}; `convert` can change that key",
                              kAlignmentKey, alignment_in(before));
  }
  const uint64_t count = as_count(before.find(kSplitCountKey)).value_or(0);
  if (const uint64_t index = as_count(before.find(kSplitIndexKey)).value_or(0); count > 1 && index != 0) {
    fail_in<UnsupportedError>(source, "this is file {} of a GGUF split in {}; edit the first, which has the metadata",
                              index + 1, count);
  }
  for (const std::string_view key : kSplitKeys) {
    const bool is_dropped_from_whole_file = count <= 1 && !after.contains(key);
    if (!is_dropped_from_whole_file && !identical(before.find(key), after.find(key))) {
      fail_in<UnsupportedError>(source, "{} says how the model is split into files; `convert` merges and splits them",
                                key);
    }
  }
}

std::string header_with(const Source& source, const HeaderMap& map, const Metadata& before, const Metadata& after) {
  constexpr uint64_t kKeyCountOffset = 16;
  std::string header = ferry::read_string(source, 0, kKeyCountOffset);
  header.reserve(map.end);
  put<uint64_t>(header, map.big_endian ? byte_swapped<uint64_t>(after.size()) : after.size());
  const auto append_stored = [&](uint64_t start, uint64_t end) {
    header.resize(header.size() + (end - start));
    source.read(start, writable_bytes_of(header).last(end - start));
  };
  auto start = map.key_starts.begin();
  for (const auto& [key, old] : before) {
    const Value* value = after.find(key);
    if (identical(&old, value)) {
      append_stored(start[0], start[1]);
    } else if (value != nullptr) {
      write_entry(header, key, *value, map.big_endian);
    }
    ++start;
  }
  for (const auto& [key, value] : after) {
    if (!before.contains(key)) write_entry(header, key, value, map.big_endian);
  }
  append_stored(map.key_starts.back(), map.end);
  return header;
}

}  // namespace

NewHead edited_header(const Source& source, const Metadata& before, Metadata& after, bool pads, const Limits& limits) {
  check_layout_is_kept(source, before, after);
  const HeaderMap map = map_header(source, limits);
  const uint64_t alignment = alignment_in(before);
  const uint64_t data_start = round_up(map.end, alignment);
  std::string header = header_with(source, map, before, after);
  // A file with no data may end without the padding.
  if (data_start > source.size()) {
    const uint64_t size = header.size();
    return {std::move(header), source.size(), size};
  }
  if (pads && round_up(header.size(), alignment) % kSharedBlockSize != data_start % kSharedBlockSize) {
    after.set(std::string(kPaddingKey), std::string());
    const uint64_t unpadded = header_with(source, map, before, after).size();
    after.set(std::string(kPaddingKey), std::string((data_start - unpadded) % kSharedBlockSize, ' '));
    header = header_with(source, map, before, after);
  }
  const uint64_t new_start = round_up(header.size(), alignment);
  return {std::move(header), data_start, new_start};
}

}  // namespace ferry::gguf
