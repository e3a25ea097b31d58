// Sorting a file's directories into pages, overviews and masks.
#pragma once

#include <memory>
#include <vector>

#include "formats/tiff/directory.h"
#include "formats/tiff/image.h"
#include "tensorferry/metadata.h"

namespace ferry::tiff {

struct Level {
  std::shared_ptr<const Image> image;
  std::shared_ptr<const Image> mask = {};  // Of the same size, and 0 where a pixel is not valid.
};

struct Page {
  std::vector<Level> levels;  // The image, then its overviews, largest first.
  Metadata metadata;
};

class Pages {
 public:
  // What to do about a directory, other than the page's own, that is cut or makes no sense.
  enum class Damage : uint8_t { kRefuse, kWarn };

  // Walks the chain of directories. A loop is a FormatError.
  Pages(std::shared_ptr<const Source> source, const OpenOptions& options, Damage damage);

  size_t count() const { return starts_.size(); }
  Page read(size_t index);

 private:
  std::vector<Directory> companions(size_t index, const Directory& main);

  // False if `read` met damage that is only warned of.
  template <class Read>
  bool unless_damaged(Read read) const;

  Parser parser_;
  Damage damage_;
  std::vector<uint64_t> offsets_;  // Of the directories in the chain.
  std::vector<size_t> starts_;     // Which of them are pages. The rest belong to the page before them.
};

}  // namespace ferry::tiff
