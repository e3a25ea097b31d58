#pragma once

#include "formats/tiff/storage.h"
#include "raster/image.h"

namespace ferry::tiff {

// The pixels of one TIFF directory, as a chunked image.
class Image final : public raster::Image {
 public:
  Image(Storage storage, raster::BandNodata nodata, std::string part = {})
      : raster::Image(storage.grid, storage.rows.dtype, std::move(nodata)),
        storage_(std::move(storage)),
        part_(std::move(part)) {}

  const Storage& storage() const { return storage_; }
  // Returns the prefix of the image's tensor name, such as "page.1.overview.0.".
  const std::string& part() const { return part_; }

  std::string name() const override { return storage_.source->name(); }
  bool random_access() const override { return storage_.compression == kNone && !storage_.reversed_bits; }
  bool is_remote() const override { return storage_.source->is_remote(); }
  bool verifies() const override { return storage_.verify; }
  void list_reads(std::span<const raster::ChunkPart> parts, ReadList& reads) const override;
  std::unique_ptr<raster::ChunkReader> reader() const override;

 private:
  Storage storage_;
  std::string part_;
};

}  // namespace ferry::tiff
