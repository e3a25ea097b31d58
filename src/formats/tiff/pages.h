// The pages of a TIFF, each with its overviews, masks and metadata, from the file and from its sidecars.
#pragma once

#include <memory>
#include <vector>

#include "formats/tiff/chain.h"
#include "formats/tiff/image.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "tensorferry/metadata.h"

namespace ferry::tiff {

struct Level {
  std::shared_ptr<const Image> image;
  // A mask of the image's size that is 0 where a pixel is invalid, or null. If an overview has no stored mask, the full
  // image's mask is downsampled for it.
  raster::ImagePtr mask = {};
  // The mask that is computed from GDAL's NODATA_VALUES item, a colour that marks invalid pixels. Null if the page has
  // a stored mask or no such item.
  raster::ImagePtr color_key = {};
};

struct Page {
  std::vector<Level> levels;  // The image, then its overviews, largest first.
  Metadata metadata;
  bool ovr_is_deferred = false;  // A .ovr file may hold overviews, and has not been looked for.

  // Returns how many times as large a level's pixels are as the full image's, down and across.
  std::pair<double, double> reduction(size_t level) const;
};

class Pages {
 public:
  Pages(std::shared_ptr<const Source> source, const OpenOptions& options, Sidecars sidecars, Damage::Policy policy);

  size_t count() const { return count_; }
  bool is_count_certain() const { return chain_.is_whole(); }
  const std::string& first_damage() const { return damage_.first(); }

  // What `read` does about a .ovr file if the TIFF has no overviews inside it. kDefer does not look for the file, and
  // sets `Page::ovr_is_deferred` so that the caller can read the page again when overviews are needed.
  enum class OvrFiles : uint8_t { kSkip, kRead, kDefer };
  Page read(size_t index, OvrFiles ovr_files);

 private:
  class Subfiles;

  // Maps a directory to its first page. A stack's one directory stands for many pages, which lie `frame_bytes` apart.
  struct Start {
    size_t page;
    size_t directory;
    uint64_t frame_bytes;
  };

  // The parsed contents of one directory.
  struct Tags {
    size_t directory;
    Storage storage;
    Metadata metadata;
  };

  Tags tags_of(const Start& start, std::string label);
  void expect_sidecars(const Metadata& metadata, bool wants_mask, bool wants_overviews) const;
  void apply_sidecars(size_t index, const Storage& storage, Metadata& metadata);
  void add_mask_file(const Storage& full, Subfiles& subfiles);
  void add_overview_files(std::string suffix, bool of_mask, Subfiles& subfiles);

  const OpenOptions& options_;
  Sidecars sidecars_;
  Damage damage_;
  Chain chain_;
  std::vector<Start> starts_;
  size_t count_ = 0;
  std::optional<Tags> stack_;  // The tags of the stack that was read last, which all its frames share.
  // These two sidecars are read once for all pages.
  std::optional<Pam> pam_;
  std::optional<Metadata> georef_file_;
};

}  // namespace ferry::tiff
