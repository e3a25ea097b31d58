// Builds and serializes the directories of a little-endian TIFF.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "formats/tiff/tags.h"

namespace ferry::tiff {

struct Entry;

// The map keeps the entries sorted by tag, as TIFF requires.
using Entries = std::map<Tag, Entry>;

struct Entry {
  Type type;
  std::string bytes;
  // If set, the entry has no bytes and points to a directory of these entries, as the EXIF tag does.
  std::shared_ptr<const Entries> children = {};
};

template <class T>
Entry entry_of(const std::vector<T>& values) {
  static_assert(std::is_same_v<T, double> || (std::is_unsigned_v<T> && sizeof(T) > 1));
  constexpr Type kType = std::is_same_v<T, double> ? Type::kDouble
                         : sizeof(T) == 2          ? Type::kShort
                         : sizeof(T) == 4          ? Type::kLong
                                                   : Type::kLong8;
  return {kType, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
}

inline Entry short_entry(uint64_t value, size_t count = 1) {
  return entry_of(std::vector(count, static_cast<uint16_t>(value)));
}
inline Entry long_entry(uint64_t value) { return entry_of(std::vector{static_cast<uint32_t>(value)}); }
inline Entry text_entry(const std::string& text) { return {Type::kAscii, text + '\0'}; }

// Returns the start of a file: the header, the text `ghost` (GDAL's declaration of a COG's layout, or empty), the
// chained directories, and their lists of tile offsets and sizes.
std::string write_directories(std::span<const Entries> directories, const std::string& ghost, bool bigtiff);

}  // namespace ferry::tiff
