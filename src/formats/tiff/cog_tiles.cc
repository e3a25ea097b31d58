// Compresses a COG's tiles, one level at a time. Workers claim runs of adjacent tiles of about 2 MiB. A worker reads
// its run once, compresses each tile into a shared temporary file, and downsamples the same pixels into a second
// temporary file, which is the input of the next level.
#include <atomic>
#include <cstring>
#include <functional>
#include <numeric>

#include "codecs/chunk_encoder.h"
#include "formats/tiff/cog.h"
#include "kernels/pixels.h"
#include "raster/downsample.h"
#include "tensor/data.h"

namespace ferry::tiff {
namespace {

using raster::Grid;
using raster::Interval;
using raster::Patch;

// One level's image and optional mask, and the temporary files that receive those of the next level.
struct LevelData {
  std::vector<Tensor> tensors;
  std::vector<std::shared_ptr<Spill>> next;
};

// Adjacent tiles in one row of tiles, which a worker handles together.
struct TileRun {
  uint64_t first_tile;
  uint64_t tiles;
  Interval bands;
  Interval rows;
  Interval columns;
};

class TileRuns {
 public:
  TileRuns(const Grid& grid, uint64_t tile_bytes)
      : grid_(grid), tiles_(ceil_div(kRunBytes, tile_bytes)), across_(ceil_div(grid.across(), tiles_)) {}

  uint64_t count() const { return (grid_.planar ? grid_.bands : 1) * grid_.down() * across_; }

  TileRun operator[](uint64_t index) const {
    const uint64_t column = index % across_ * tiles_;
    const uint64_t first = index / across_ * grid_.across() + column;
    const uint64_t tiles = std::min(tiles_, grid_.across() - column);
    const uint64_t band = first / (grid_.down() * grid_.across());
    const Window place = grid_.place(first);
    const auto top = static_cast<uint64_t>(place.row);
    const auto left = static_cast<uint64_t>(place.column);
    return {first,
            tiles,
            {band, band + grid_.chunk_bands()},
            {top, top + place.height},
            {left, std::min(left + tiles * grid_.chunk.width, grid_.size.width)}};
  }

 private:
  static constexpr uint64_t kRunBytes = 2 << 20;

  const Grid& grid_;
  uint64_t tiles_;
  uint64_t across_;
};

// Appends compressed tiles to a temporary file, from any thread.
struct TileStore {
  ByteRange add(std::span<const std::byte> bytes) {
    const uint64_t offset = end.fetch_add(bytes.size());
    spill.write(offset, bytes);
    return {offset, bytes.size()};
  }

  Spill& spill;
  std::atomic<uint64_t> end = 0;
};

class TileRunEncoder {
 public:
  TileRunEncoder(const CogPlan& plan, Resampling resampling, size_t level, const LevelData& data, const Poll& poll)
      : plan_(plan), resampling_(resampling), level_(level), grid_(plan.levels[level]), data_(data), poll_(poll) {
    for (const Tensor& tensor : data.tensors) readers_.push_back(tensor.data()->open({poll, false}));
    if (plan.compression != kNone)
      encoder_ = (plan.compression == kZstd ? zstd_encoder : zlib_encoder)(plan.compression_level);
    if (plan.has_mask) mask_encoder_ = zlib_encoder(6);
  }

  void encode(const TileRun& run, TileStore& store, LevelTiles& tiles) {
    // Downsampling an odd size needs one more row and column.
    const Interval rows{run.rows.begin, std::min(run.rows.end + 1, grid_.size.height)};
    const Interval columns{run.columns.begin, std::min(run.columns.end + 1, grid_.size.width)};
    const Patch image = read(0, run.bands, rows, columns, image_patch_);
    const Patch mask = plan_.has_mask ? read(1, {0, 1}, rows, columns, mask_patch_) : Patch();
    const bool with_mask = plan_.has_mask && run.bands.begin == 0;

    for (uint64_t tile = run.first_tile; tile < run.first_tile + run.tiles; ++tile) {
      poll_();
      const std::span<const std::byte> bytes = cut_tile(image, grid_.place(tile));
      tiles.image[tile] = store.add(encoder_ ? encoder_->encode(bytes) : bytes);
      if (with_mask) tiles.mask[tile] = store.add(mask_encoder_->encode(cut_mask_tile(mask, grid_.place(tile))));
    }
    if (data_.next.empty()) return;

    const bool by_alpha = plan_.tags.last_is_alpha && !plan_.has_mask && !plan_.nodata;
    const std::byte* valid = by_alpha ? not_transparent(rows, columns) : mask.data;
    const size_t plane_bytes = data_.tensors[0].encoding().nbytes(rows.size() * columns.size());
    for (uint64_t band = run.bands.begin; band < run.bands.end; ++band) {
      const Patch plane{image.data + (band - run.bands.begin) * plane_bytes, rows, columns};
      downsample({plan_.rows.dtype, grid_.size, resampling_, plan_.nodata}, plane, valid, run, band, *data_.next[0]);
    }
    // The mask is downsampled with 0 as its nodata. The mode ignores nodata, so an overview's pixel is then valid if
    // any pixel under it is valid.
    const Resampling of_mask = resampling_ == Resampling::kNearest ? Resampling::kNearest : Resampling::kMode;
    if (with_mask) downsample({DType::kU8, grid_.size, of_mask, int64_t{0}}, mask, nullptr, run, 0, *data_.next[1]);
  }

 private:
  Patch read(size_t index, Interval bands, Interval rows, Interval columns, ByteBuffer& buffer) {
    const Tensor& tensor = data_.tensors[index];
    const Box box = raster::image_box(tensor.shape(), bands, rows, columns);
    const size_t size = tensor.encoding().nbytes(element_count(box.shape));
    readers_[index]->read(box, {buffer.reserve(size), size});
    return {buffer.data(), rows, columns};
  }

  // Reads the alpha band, and returns a byte for each pixel that is 0 where the pixel is fully transparent.
  const std::byte* not_transparent(Interval rows, Interval columns) {
    read(0, {grid_.bands - uint64_t{1}, grid_.bands}, rows, columns, mask_patch_);
    std::byte* bytes = mask_patch_.data();
    const size_t width = Encoding(plan_.rows.dtype).block_bytes();
    for (size_t i = 0; width > 1 && i < rows.size() * columns.size(); ++i)
      bytes[i] = std::accumulate(bytes + i * width, bytes + (i + 1) * width, std::byte{0}, std::bit_or());
    return bytes;
  }

  static size_t index_in(const Patch& patch, const Window& place, uint64_t row) {
    return row * patch.columns.size() + (static_cast<uint64_t>(place.column) - patch.columns.begin);
  }

  // Returns one tile as the codec takes it: bands interleaved, padded with zeros, and with the predictor applied.
  std::span<const std::byte> cut_tile(const Patch& patch, const Window& place) {
    const RowFormat& format = plan_.rows;
    const size_t width = Encoding(format.dtype).block_bytes();
    const size_t count = grid_.chunk.width * format.samples;
    const size_t row_bytes = count * width;
    const Interleaving pixels{place.width, format.samples, width,
                              static_cast<ptrdiff_t>(patch.rows.size() * patch.columns.size() * width)};
    std::byte* out = tile_.reserve(plan_.tile_bytes());
    std::byte* row = row_.reserve(2 * row_bytes);
    std::byte* by_bytes = row + row_bytes;
    std::memset(row, 0, row_bytes);
    const size_t stored_row_bytes = format.row_bytes(grid_.chunk.width);
    for (uint64_t i = 0; i < place.height; ++i, out += stored_row_bytes) {
      join_planes(patch.data + index_in(patch, place, i) * width, pixels, row);
      if (format.predictor == kFloatPredictor) {
        split_planes(row, {count, width, 1, -static_cast<ptrdiff_t>(count)}, by_bytes + row_bytes - count);
        differences(by_bytes, row_bytes, format.samples, 1, out);
      } else if (format.predictor == kHorizontalPredictor) {
        differences(row, count, format.samples, width, out);
      } else if (!is_packed(format)) {
        std::memcpy(out, row, row_bytes);
      } else if (!pack_samples(row, count, format, out)) {
        fail<Error>("a pixel needs more than the {} that metadata key {} gives; remove that key",
                    count_of(format.type.bits, "bit"), quote(key::kBits));
      }
    }
    std::memset(out, 0, (grid_.chunk.height - place.height) * stored_row_bytes);
    return {tile_.data(), plan_.tile_bytes()};
  }

  std::span<const std::byte> cut_mask_tile(const Patch& patch, const Window& place) {
    const size_t row_bytes = grid_.chunk.width / 8;
    const std::span tile(tile_.data(), grid_.chunk.height * row_bytes);
    std::ranges::fill(tile, std::byte{0});
    for (uint64_t row = 0; row < place.height; ++row) {
      const std::byte* in = patch.data + index_in(patch, place, row);
      for (uint64_t i = 0; i < place.width; ++i)
        tile[row * row_bytes + i / 8] |= static_cast<std::byte>(in[i] != std::byte{0}) << (7 - i % 8);
    }
    return tile;
  }

  void downsample(const raster::Downsampling& how, const Patch& plane, const std::byte* mask, const TileRun& run,
                  uint64_t band, Spill& next) {
    const Size size = plan_.levels[level_ + 1].size;
    const auto half = [](Interval whole, uint64_t end) {
      return Interval{whole.begin / 2, std::min((whole.end + 1) / 2, end)};
    };
    const Interval rows = half(run.rows, size.height);
    const Interval columns = half(run.columns, size.width);
    if (rows.empty() || columns.empty()) return;
    const size_t width = Encoding(how.dtype).block_bytes();
    std::byte* bytes = downsampled_.reserve(rows.size() * columns.size() * width);
    raster::downsample(how, plane, mask, rows, columns, bytes);
    for_each_run({grid_.bands, size.height, size.width},
                 {{band, rows.begin, columns.begin}, {1, rows.size(), columns.size()}},
                 [&](uint64_t first, uint64_t count) {
                   next.write(first * width, {std::exchange(bytes, bytes + count * width), count * width});
                 });
  }

  const CogPlan& plan_;
  Resampling resampling_;
  size_t level_;
  const Grid& grid_;
  const LevelData& data_;
  const Poll& poll_;
  std::vector<std::unique_ptr<TensorReader>> readers_;
  std::unique_ptr<ChunkEncoder> encoder_;
  std::unique_ptr<ChunkEncoder> mask_encoder_;
  ByteBuffer image_patch_;
  ByteBuffer mask_patch_;
  ByteBuffer tile_;
  ByteBuffer row_;
  ByteBuffer downsampled_;
};

// Creates the temporary files for the level that `grid` describes, and returns tensors that read them.
std::vector<Tensor> create_next_level(const Grid& grid, LevelData& data) {
  std::vector<Tensor> tensors;
  for (const Tensor& larger : data.tensors) {
    const Shape shape{tensors.empty() ? grid.bands : 1, grid.size.height, grid.size.width};
    data.next.push_back(std::make_shared<Spill>(larger.encoding().nbytes(element_count(shape))));
    tensors.emplace_back(larger.name(), larger.encoding(), shape, data.next.back());
  }
  return tensors;
}

}  // namespace

EncodedTiles encode_tiles(const CogPlan& plan, const Packing& packing) {
  uint64_t total = 0;
  for (const Grid& grid : plan.levels) total += grid.count();
  // The temporary file allows twice the raw size for each tile, which is more than any codec needs for a tile and its
  // mask.
  EncodedTiles encoded;
  encoded.spill = std::make_unique<Spill>(saturating_mul(total, 2 * plan.tile_bytes() + 512), Spill::Room::kAsWritten);
  TileStore store{*encoded.spill};
  std::atomic<uint64_t> done = 0;
  const Poll report = [&] { packing.on_progress(static_cast<double>(done) / static_cast<double>(total)); };

  Resampling resampling = plan.resampling;
  if (plan.resampling_for_labels &&
      raster::may_be_labels(packing.tensors[0], plan.nodata, plan.tags.last_is_alpha, report))
    resampling = *plan.resampling_for_labels;

  LevelData data{{packing.tensors.begin(), packing.tensors.end()}, {}};
  for (size_t level = 0; level < plan.levels.size(); ++level) {
    const Grid& grid = plan.levels[level];
    LevelTiles& tiles = encoded.levels.emplace_back();
    tiles.image.resize(grid.count());
    tiles.mask.resize(plan.has_mask ? grid.down() * grid.across() : 0);
    std::vector<Tensor> next =
        level + 1 < plan.levels.size() ? create_next_level(plan.levels[level + 1], data) : std::vector<Tensor>();

    const TileRuns runs(grid, plan.tile_bytes());
    std::atomic<uint64_t> claims = 0;
    run_workers(worker_count(packing.threads, runs.count()), report, [&](const Poll& poll) {
      TileRunEncoder encoder(plan, resampling, level, data, poll);
      for (uint64_t index = claims++; index < runs.count(); index = claims++) {
        encoder.encode(runs[index], store, tiles);
        done += runs[index].tiles;
      }
    });
    data = {std::move(next), {}};
  }
  return encoded;
}

}  // namespace ferry::tiff
