#include "formats/tiff/entries.h"

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "formats/tiff/directory.h"

namespace ferry::tiff {
namespace {

class DirectoryWriter {
 public:
  explicit DirectoryWriter(bool bigtiff) : word_(bigtiff ? 8 : 4) {}

  std::string write(std::span<const Entries> directories, const std::string& ghost) {
    out_ = word_ == 8 ? std::string("II+\0\x08\0\0\0", 8) : std::string("II*\0", 4);
    size_t link = out_.size();
    put_number(0, word_);
    out_ += ghost;
    for (const Entries& entries : directories) link = put_directory(link, entries);
    put_values(tile_lists_);
    return std::move(out_);
  }

 private:
  // The entries whose values are yet to be written, each with the position in `out_` that must get the values' offset.
  using Pending = std::vector<std::pair<size_t, const Entry*>>;

  void put_number(uint64_t value, size_t size) { out_.append(reinterpret_cast<const char*>(&value), size); }

  // Pads the output to an even offset, and stores that offset in the pointer at `place`.
  void point_here(size_t place) {
    out_.append(padding_for(out_.size(), 2), '\0');
    const uint64_t offset = out_.size();
    out_.replace(place, word_, reinterpret_cast<const char*>(&offset), word_);
  }

  void put_values(const Pending& pending) {
    for (const auto& [place, entry] : pending) {
      if (entry->children) {
        put_directory(place, *entry->children);
      } else {
        point_here(place);
        out_ += entry->bytes;
      }
    }
  }

  // Appends a directory and its values, and stores the directory's offset at position `pointer` of `out_`. Returns the
  // position of the directory's own pointer to the next directory.
  size_t put_directory(size_t pointer, const Entries& entries) {
    point_here(pointer);
    put_number(entries.size(), word_ == 8 ? 8 : 2);
    Pending others;
    for (const auto& [tag, entry] : entries) {
      put<Tag>(out_, tag);
      put<Type>(out_, entry.children && word_ == 8 ? Type::kDirectory8 : entry.type);
      put_number(entry.children ? 1 : entry.bytes.size() / size_of(entry.type), word_);
      const bool fits = !entry.children && entry.bytes.size() <= word_;
      if (!fits)
        (tag == Tag::kTileOffsets || tag == Tag::kTileByteCounts ? tile_lists_ : others)
            .emplace_back(out_.size(), &entry);
      if (fits) out_ += entry.bytes;
      out_.append(fits ? word_ - entry.bytes.size() : word_, '\0');
    }
    const size_t link = out_.size();
    put_number(0, word_);
    put_values(others);
    return link;
  }

  size_t word_;
  std::string out_;
  Pending tile_lists_;
};

}  // namespace

std::string write_directories(std::span<const Entries> directories, const std::string& ghost, bool bigtiff) {
  return DirectoryWriter(bigtiff).write(directories, ghost);
}

}  // namespace ferry::tiff
