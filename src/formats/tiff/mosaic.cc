#include "formats/tiff/mosaic.h"

#include <algorithm>
#include <atomic>

#include "base/bytes.h"
#include "base/fail.h"
#include "formats/tiff/entries.h"

namespace ferry::tiff {
namespace {

// A GPU decodes each chunk on a few threads, so it is fast only with many chunks of moderate size.
constexpr uint64_t kLargestChunk = 32 << 20;
constexpr uint64_t kMostChunks = 32768;
constexpr uint64_t kMostStored = 256 << 20;
constexpr uint64_t kMostDecoded = 1 << 30;
constexpr uint32_t kMostSamples = 16;

constexpr Compression kLossless[] = {kNone, kLzw, kDeflate, kOldDeflate, kPackBits, kZstd};

auto layout_of(const Storage& storage) {
  return std::tuple(storage.compression, storage.rows.predictor, storage.rows.dtype, storage.rows.samples,
                    storage.grid.chunk.height, storage.grid.chunk.width);
}

}  // namespace

std::string why_no_mosaic(const Storage& storage) {
  const RowFormat& rows = storage.rows;
  const uint32_t bits = rows.type.bits;
  if (std::ranges::count(kLossless, storage.compression) == 0) return "the codec is " + storage.compression_name();
  if (rows.type.format >= kComplexSigned) return "the samples are complex";
  if (bits > 32 || bits != 8 * Encoding(rows.dtype).block_bytes()) return fmt::format("the samples have {} bits", bits);
  if (rows.samples > kMostSamples) return fmt::format("over {} bands are interleaved", kMostSamples);
  if ((rows.big_endian && bits > 8) || storage.reversed_bits)
    return "the samples are big-endian, or their bits reversed";
  if (storage.subsampled) return "the colours are subsampled";
  if (!rows.allows_predictor()) return "the predictor does not fit the samples";
  if (Mosaic::chunk_bytes(storage) > kLargestChunk) return "a tile or strip has over 32 MiB";
  if (!storage.sizes) return "the file does not give the sizes of its data";
  return {};
}

std::string chunk_kind(const Storage& storage) {
  return fmt::format("{}, predictor {}, {} x {}", storage.compression_name(), static_cast<int>(storage.rows.predictor),
                     storage.rows.samples, dtype_name(storage.rows.dtype));
}

bool Mosaic::add(const Storage& from, uint64_t chunk, ByteRange range) {
  const uint64_t rows = from.tiled ? from.grid.chunk.height : from.grid.place(chunk).height;
  // No codec that a mosaic allows doubles a chunk's size, so any bytes beyond that cannot be the chunk's data.
  range.size = std::min(range.size, 2 * chunk_bytes(from) + 4096);
  const uint64_t size = from.compression == kNone ? rows * from.row_bytes() : range.size;
  if (!strips_.empty()) {
    const bool ends_short = height_ % from.grid.chunk.height != 0;  // Only a TIFF's last strip may be short.
    if (layout_of(from) != layout_of(storage()) || ends_short || strips_.size() == kMostChunks ||
        stored_size_ + size > kMostStored || decoded_size() + chunk_bytes(from) > kMostDecoded) {
      return false;
    }
  }
  strips_.push_back({&from, range, stored_size_, size});
  stored_size_ += size;
  height_ += rows;
  return true;
}

// The header declares the samples as plain grey or RGB, so that no decoder applies a palette or converts colours.
std::string Mosaic::header() const {
  const Storage& first = storage();
  const RowFormat& rows = first.rows;
  const bool rgb = rows.samples >= 3;
  Entries entries = {
      {Tag::kImageWidth, long_entry(first.grid.chunk.width)},
      {Tag::kImageLength, long_entry(height_)},
      {Tag::kBitsPerSample, short_entry(rows.type.bits, rows.samples)},
      {Tag::kCompression, short_entry(first.compression == kOldDeflate ? kDeflate : first.compression)},
      {Tag::kPhotometric, short_entry(rgb ? kRgb : kMinIsBlack)},
      {Tag::kSamplesPerPixel, short_entry(rows.samples)},
      {Tag::kRowsPerStrip, long_entry(std::min(first.grid.chunk.height, height_))},
      {Tag::kPlanarConfiguration, short_entry(1)},
      {Tag::kSampleFormat, short_entry(rows.predictor == kFloatPredictor ? kFloat : kUnsigned, rows.samples)},
  };
  if (rows.predictor != kNoPredictor) entries[Tag::kPredictor] = short_entry(rows.predictor);
  if (const uint32_t extra = rows.samples - (rgb ? 3 : 1); extra != 0)
    entries[Tag::kExtraSamples] = short_entry(0, extra);

  std::vector<uint32_t> offsets;
  std::vector<uint32_t> sizes;
  for (const Strip& strip : strips_) {
    offsets.push_back(static_cast<uint32_t>(strip.offset));
    sizes.push_back(static_cast<uint32_t>(strip.size));
  }
  entries[Tag::kStripByteCounts] = entry_of(sizes);
  entries[Tag::kStripOffsets] = entry_of(offsets);
  const uint64_t start = round_up(write_directories({&entries, 1}, "", false).size(), 64);
  for (uint32_t& offset : offsets) offset += static_cast<uint32_t>(start);
  entries[Tag::kStripOffsets] = entry_of(offsets);
  std::string bytes = write_directories({&entries, 1}, "", false);
  bytes.resize(start);
  return bytes;
}

bool Mosaic::write(std::span<std::byte> file, unsigned threads, const Poll& poll) const {
  constexpr uint64_t kBytesPerThread = 1 << 20;
  const std::string start = header();
  std::ranges::copy(bytes_of(start), file.begin());
  ReadList reads;
  for (const Strip& strip : strips_) reads.add(strip.storage->source, strip.range.offset, strip.range.size);
  const ReadAhead ahead(reads);
  std::atomic<size_t> next = 0;
  std::atomic<bool> old_lzw = false;
  run_workers(worker_count(threads, stored_size_ / kBytesPerThread + 1), poll, [&](const Poll& step) {
    for (size_t i = next++; i < strips_.size(); i = next++) {
      step();
      const Strip& strip = strips_[i];
      const std::span<std::byte> out = file.subspan(start.size() + strip.offset, strip.size);
      strip.storage->source->read(strip.range.offset, out.first(strip.range.size));
      std::ranges::fill(out.subspan(strip.range.size), std::byte{0});
      if (strip.storage->compression == kLzw && out[0] == std::byte{0}) old_lzw = true;
    }
  });
  return !old_lzw;
}

}  // namespace ferry::tiff
