// The pages of a TIFF, each with its overviews, masks and metadata, from the file and from its sidecars.
#pragma once

#include <memory>
#include <vector>

#include "formats/tiff/chain.h"
#include "formats/tiff/image.h"
#include "formats/tiff/sidecars/pam.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "tensorferry/metadata.h"

namespace ferry::tiff {

struct Level {
  std::shared_ptr<const Image> image;
  // Of the same size, and 0 where a pixel is not valid. It is stored, or for an overview, taken from the image's.
  raster::ImagePtr mask = {};
  // The same, for an image that has no mask and marks what is not valid with one colour.
  raster::ImagePtr color_key = {};
};

struct Page {
  std::vector<Level> levels;  // The image, then its overviews, largest first.
  Metadata metadata;
  bool ovr_is_deferred = false;  // A .ovr file may hold overviews, and has not been looked for.

  // How many times as large the pixels of a level are as those of the image, down and across.
  std::pair<double, double> reduction(size_t level) const;
};

class Pages {
 public:
  Pages(std::shared_ptr<const Source> source, const OpenOptions& options, Sidecars sidecars, Damage::Policy policy);

  size_t count() const { return count_; }
  bool is_count_certain() const { return chain_.is_whole(); }
  const std::string& first_damage() const { return damage_.first(); }

  // When `read` looks for a .ovr file, if the TIFF has no overviews inside it.
  enum class OvrFiles : uint8_t { kSkip, kRead, kDefer };
  Page read(size_t index, OvrFiles ovr_files);

 private:
  class Companions;

  // A directory of the chain, and the first page that is a frame of it.
  struct Start {
    size_t page;
    size_t directory;
    uint64_t frame_bytes;
  };

  // What a directory says of its image.
  struct Tags {
    size_t directory;
    Storage storage;
    Metadata metadata;
  };

  Tags tags_of(const Start& start, std::string label);
  void expect_sidecars(const Metadata& metadata, bool wants_mask, bool wants_overviews) const;
  void apply_sidecars(size_t index, const Storage& storage, Metadata& metadata);
  void add_mask_file(const Storage& full, Companions& companions);
  void add_overview_files(std::string ending, bool of_mask, Companions& companions);

  const OpenOptions& options_;
  Sidecars sidecars_;
  Damage damage_;
  Chain chain_;
  std::vector<Start> starts_;
  size_t count_ = 0;
  std::optional<Tags> stack_;  // Of the stack that was read last, whose frames share them.
  // These are read once for all pages.
  std::optional<Pam> pam_;
  std::optional<Metadata> placing_file_;
};

}  // namespace ferry::tiff
