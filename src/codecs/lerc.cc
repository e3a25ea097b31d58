#include <Lerc_c_api.h>
#include <Lerc_types.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <limits>
#include <vector>

#include "base/bytes.h"
#include "codecs/chunk_decoder.h"

namespace ferry {
namespace {

// Each dtype and its size in bytes, indexed by LERC's type code.
constexpr std::pair<DType, size_t> kTypes[] = {{DType::kI8, 1},  {DType::kU8, 1},  {DType::kI16, 2}, {DType::kU16, 2},
                                               {DType::kI32, 4}, {DType::kU32, 4}, {DType::kF32, 4}, {DType::kF64, 8}};

// A LERC blob and the fields of its header. The blob has `bands` planes, each with `depth` interleaved samples for each
// pixel. It has `masks` validity masks: none, one for all planes, or one for each.
struct Blob {
  std::span<const std::byte> bytes;
  uint32_t type, depth, columns, rows, bands, masks;

  size_t pixels() const { return size_t{columns} * rows; }
  size_t width() const { return kTypes[type].second; }
};

Blob describe_blob(std::span<const std::byte> bytes) {
  using Info = LercNS::InfoArrOrder;
  constexpr int kCount = static_cast<int>(Info::nMasks) + 1;
  unsigned info[kCount] = {};
  if (bytes.size() > INT_MAX || lerc_getBlobInfo(reinterpret_cast<const unsigned char*>(bytes.data()),
                                                 static_cast<unsigned>(bytes.size()), info, nullptr, kCount, 0) != 0) {
    throw BadChunk("its LERC header is invalid");
  }
  const auto get = [&](Info field) { return info[static_cast<int>(field)]; };
  return {bytes,
          get(Info::dataType),
          get(Info::nDim),
          get(Info::nCols),
          get(Info::nRows),
          get(Info::nBands),
          get(Info::nMasks)};
}

class LercDecoder final : public WholeChunkDecoder {
 public:
  LercDecoder(const PixelLayout& layout, std::unique_ptr<StreamDecoder> outer, bool mask_is_alpha)
      : layout_(layout), outer_(std::move(outer)), mask_is_alpha_(mask_is_alpha) {}

 private:
  std::span<const std::byte> decode(const StoredChunk& chunk) override {
    const Blob blob = describe_blob(unwrap(chunk));
    const uint64_t samples = uint64_t{blob.depth} * blob.bands;
    const bool adds_alpha = mask_is_alpha_ && blob.bands == 1 && samples + 1 == layout_.samples;
    if (blob.type >= std::size(kTypes) || kTypes[blob.type].first != layout_.dtype || blob.columns != layout_.width ||
        blob.rows > layout_.height || (samples != layout_.samples && !adds_alpha) || blob.masks > blob.bands) {
      throw BadChunk("its LERC header contradicts the image's size or type");
    }

    const size_t size = blob.pixels() * samples * blob.width();
    valid_.resize(blob.pixels() * blob.masks);
    const auto as_int = [](uint32_t number) { return static_cast<int>(number); };
    std::memset(values_.reserve(size), 0, size);
    if (lerc_decode(reinterpret_cast<const unsigned char*>(blob.bytes.data()), static_cast<unsigned>(blob.bytes.size()),
                    as_int(blob.masks), valid_.empty() ? nullptr : valid_.data(), as_int(blob.depth),
                    as_int(blob.columns), as_int(blob.rows), as_int(blob.bands), blob.type, values_.data()) != 0) {
      throw BadChunk("its LERC data is invalid");
    }
    if (layout_.dtype == DType::kF32) mark_invalid<float>(blob);
    if (layout_.dtype == DType::kF64) mark_invalid<double>(blob);
    return blob.bands == 1 && !adds_alpha ? std::span(values_.data(), size) : interleave(blob, adds_alpha);
  }

  std::span<const std::byte> unwrap(const StoredChunk& chunk) {
    if (!outer_) {
      input_.start(chunk);
      return input_.rest();
    }
    // A blob of incompressible pixels is larger than those pixels, by its masks and a header for each band.
    const size_t room = 2 * chunk.decoded_size + size_t{256} * layout_.samples + 1024;
    StoredChunk streamed = chunk;
    streamed.wanted_whole = false;
    outer_->start(streamed);
    const size_t size = outer_->read({unwrapped_.reserve(room), room});
    if (size == room) fail_long_chunk();
    return {unwrapped_.data(), size};
  }

  bool is_valid(const Blob& blob, size_t band, size_t pixel) const {
    return blob.masks == 0 || valid_[(blob.masks == 1 ? 0 : band * blob.pixels()) + pixel] != 0;
  }

  template <class Float>
  void mark_invalid(const Blob& blob) {
    auto* values = reinterpret_cast<Float*>(values_.data());
    for (size_t band = 0; blob.masks != 0 && band < blob.bands; ++band) {
      for (size_t pixel = 0; pixel < blob.pixels(); ++pixel, values += blob.depth) {
        if (!is_valid(blob, band, pixel)) std::fill_n(values, blob.depth, std::numeric_limits<Float>::quiet_NaN());
      }
    }
  }

  std::span<const std::byte> interleave(const Blob& blob, bool adds_alpha) {
    const size_t size = blob.pixels() * layout_.samples * blob.width();
    const size_t run = blob.depth * blob.width();
    std::byte* out = interleaved_.reserve(size);
    for (size_t pixel = 0; pixel < blob.pixels(); ++pixel) {
      for (size_t band = 0; band < blob.bands; ++band)
        out = std::copy_n(values_.data() + (band * blob.pixels() + pixel) * run, run, out);
      if (adds_alpha) *out++ = is_valid(blob, 0, pixel) ? std::byte{255} : std::byte{0};
    }
    return {interleaved_.data(), size};
  }

  PixelLayout layout_;
  std::unique_ptr<StreamDecoder> outer_;
  bool mask_is_alpha_;
  ChunkInput input_;
  ByteBuffer unwrapped_;
  ByteBuffer values_;
  ByteBuffer interleaved_;
  std::vector<unsigned char> valid_;
};

}  // namespace

std::unique_ptr<ChunkDecoder> lerc_decoder(const PixelLayout& layout, std::unique_ptr<StreamDecoder> outer,
                                           bool mask_is_alpha) {
  return std::make_unique<LercDecoder>(layout, std::move(outer), mask_is_alpha && layout.dtype == DType::kU8);
}

}  // namespace ferry
