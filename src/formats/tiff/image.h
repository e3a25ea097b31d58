#pragma once

#include "formats/tiff/storage.h"
#include "raster/image.h"

namespace ferry::tiff {

// The pixels of one directory.
class Image final : public raster::Image {
 public:
  Image(Storage storage, std::optional<Number> nodata)
      : raster::Image(storage.grid, storage.rows.dtype, nodata), storage_(std::move(storage)) {}

  const Storage& storage() const { return storage_; }

  std::string name() const override { return storage_.source->name(); }
  bool random_access() const override { return storage_.compression == kNone && !storage_.reversed_bits; }
  bool is_remote() const override { return storage_.source->is_remote(); }
  void list_reads(std::span<const raster::ChunkPart> parts, ReadList& reads) const override;
  std::unique_ptr<raster::ChunkReader> reader() const override;

 private:
  Storage storage_;
};

}  // namespace ferry::tiff
