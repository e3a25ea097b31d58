#include "formats/tiff/entries.h"

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "formats/tiff/directory.h"

namespace ferry::tiff {

std::string write_directories(std::span<const Entries> directories, const std::string& ghost, bool bigtiff) {
  const size_t word = bigtiff ? 8 : 4;
  std::string out = bigtiff ? std::string("II+\0\x08\0\0\0", 8) : std::string("II*\0", 4);
  const auto put_number = [&](uint64_t value, size_t size) { out.append(reinterpret_cast<const char*>(&value), size); };
  // Makes the word at `place` point to what comes next, at an even offset.
  const auto point_here = [&](size_t place) {
    out.append(padding_for(out.size(), 2), '\0');
    const uint64_t offset = out.size();
    out.replace(place, word, reinterpret_cast<const char*>(&offset), word);
  };
  using Pending = std::vector<std::pair<size_t, const Entry*>>;
  const auto put_values = [&](const Pending& pending) {
    for (const auto& [place, entry] : pending) {
      point_here(place);
      out += entry->bytes;
    }
  };

  size_t link = out.size();
  put_number(0, word);
  out += ghost;
  Pending tile_lists;
  for (const Entries& entries : directories) {
    point_here(link);
    put_number(entries.size(), bigtiff ? 8 : 2);
    Pending others;
    for (const auto& [tag, entry] : entries) {
      put<Tag>(out, tag);
      put<Type>(out, entry.type);
      put_number(entry.bytes.size() / size_of(entry.type), word);
      const bool fits = entry.bytes.size() <= word;
      if (!fits)
        (tag == Tag::kTileOffsets || tag == Tag::kTileSizes ? tile_lists : others).emplace_back(out.size(), &entry);
      if (fits) out += entry.bytes;
      out.append(fits ? word - entry.bytes.size() : word, '\0');
    }
    link = out.size();
    put_number(0, word);
    put_values(others);
  }
  put_values(tile_lists);
  return out;
}

}  // namespace ferry::tiff
