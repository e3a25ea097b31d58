// The bit-packed tensor and the sparse tensor are both implemented with one axis, and are reshaped afterwards.
//
// To read a run of a sparse tensor, we need the position of the run's first stored value, which is the number of mask
// bits that are set before the run: its rank. The first read counts the whole mask, and keeps the rank at every 8,192nd
// bit. Each read then counts only from the nearest such bit.
#include "tensor/bit_packed.h"

#include <algorithm>
#include <mutex>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/scratch.h"
#include "kernels/bit_fields.h"
#include "tensor/views.h"

namespace ferry {
namespace {

class BitPackedReader final : public TensorReader {
 public:
  BitPackedReader(DType dtype, uint32_t bits, const Location& location)
      : dtype_(dtype), bits_(bits), location_(location) {}

  // Eight integers fill whole bytes at any width, so unpacking starts at a multiple of eight.
  void read(const Box& box, std::span<std::byte> out) override {
    if (out.empty()) return;
    const uint64_t skipped = box.start[0] % 8;
    const uint64_t octets = ceil_div(skipped + out.size(), 8);
    const Scratch packed(octets * bits_ + kUnpackingSlack);
    location_.source->read(location_.offset + box.start[0] / 8 * bits_,
                           packed.bytes().first(ceil_div((skipped + out.size()) * bits_, 8)));
    const Scratch fields(8 * octets + kUnpackingSlack);
    unpack_bit_fields(packed.bytes().data(), 8 * octets, bits_, reinterpret_cast<uint8_t*>(fields.bytes().data()));
    std::ranges::copy(fields.bytes().subspan(skipped, out.size()), out.begin());
    if (dtype_ != DType::kI8) return;
    const int sign = 1 << (bits_ - 1);
    for (std::byte& field : out) field = static_cast<std::byte>((static_cast<int>(field) ^ sign) - sign);
  }

 private:
  DType dtype_;
  uint32_t bits_;
  const Location& location_;
};

// Sets element i of `out` to the next of `values` if bit `first + i` of `mask` is set, and otherwise to 0. `values`
// starts with an extra element that is 0, so that the loop needs no branch.
template <class Element>
void scatter_by_mask(const std::byte* mask, uint64_t first, const std::byte* values, std::span<std::byte> out) {
  for (uint64_t i = 0, taken = 0; i < out.size() / sizeof(Element); ++i) {
    const uint64_t bit = static_cast<uint64_t>(mask[(first + i) / 8]) >> (first + i) % 8 & 1;
    taken += bit;
    store(&out[i * sizeof(Element)], load<Element>(values + taken * bit * sizeof(Element)));
  }
}

class BitmaskSparseView final : public TensorData {
 public:
  BitmaskSparseView(uint64_t count, Location mask, TensorDataPtr values, std::string what)
      : TensorData({count}, values->encoding()),
        mask_(std::move(mask)),
        values_(std::move(values)),
        what_(std::move(what)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    return std::make_unique<Reader>(*this, context);
  }

 private:
  static constexpr uint64_t kBitsPerRank = 8192;

  class Reader final : public TensorReader {
   public:
    Reader(const BitmaskSparseView& view, const ReadContext& context)
        : view_(view), values_(view.values_->open(context.for_part())) {}

    void read(const Box& box, std::span<std::byte> out) override {
      if (out.empty()) return;
      const uint64_t skipped = box.start[0] % kBitsPerRank;
      const Scratch scratch(ceil_div(skipped + box.shape[0], 8));
      const std::byte* mask = scratch.bytes().data();
      view_.mask_.source->read(view_.mask_.offset + (box.start[0] - skipped) / 8, scratch.bytes());
      const uint64_t rank = view_.ranks()[box.start[0] / kBitsPerRank];
      const uint64_t begin = rank + count_set_bits(mask, skipped);
      const uint64_t end = rank + count_set_bits(mask, skipped + box.shape[0]);
      if (end > view_.values_->shape()[0]) fail<FormatError>("{} has changed while it was read", view_.what_);

      const size_t width = view_.encoding().block_bytes();
      const Scratch values((end - begin + 1) * width);
      std::ranges::fill(values.bytes().first(width), std::byte{0});
      if (end > begin) values_->read({{begin}, {end - begin}}, values.bytes().subspan(width));
      const auto scatter = width == 1   ? scatter_by_mask<uint8_t>
                           : width == 2 ? scatter_by_mask<uint16_t>
                                        : scatter_by_mask<uint32_t>;
      scatter(mask, skipped, values.bytes().data(), out);
    }

   private:
    const BitmaskSparseView& view_;
    std::unique_ptr<TensorReader> values_;
  };

  // Returns the number of set bits before each multiple of kBitsPerRank, and last the total.
  const std::vector<uint64_t>& ranks() const {
    constexpr uint64_t kStep = 256 * kBitsPerRank;
    const std::lock_guard lock(mutex_);
    if (!ranks_.empty()) return ranks_;
    std::vector<uint64_t> ranks = {0};
    const Scratch bits(kStep / 8);
    for (uint64_t first = 0; first < shape()[0]; first += kStep) {
      const uint64_t count = std::min(kStep, shape()[0] - first);
      mask_.source->read(mask_.offset + first / 8, bits.bytes().first(ceil_div(count, 8)));
      for (uint64_t i = 0; i < count; i += kBitsPerRank)
        ranks.push_back(ranks.back() + count_set_bits(&bits.bytes()[i / 8], std::min(kBitsPerRank, count - i)));
    }
    if (ranks.back() != values_->shape()[0])
      fail<FormatError>("{} has {}, but its mask has places for {}", what_, count_of(values_->shape()[0], "value"),
                        ranks.back());
    return ranks_ = std::move(ranks);
  }

  Location mask_;
  TensorDataPtr values_;
  std::string what_;
  mutable std::mutex mutex_;
  mutable std::vector<uint64_t> ranks_;
};

}  // namespace

TensorDataPtr bit_packed_data(Shape shape, DType dtype, uint32_t bits, Location location) {
  const TensorDataPtr flat =
      computed_data({element_count(shape)}, dtype, [=, location = std::move(location)](const ReadContext& /*context*/) {
        return std::make_unique<BitPackedReader>(dtype, bits, location);
      });
  return reshape_view(flat, std::move(shape));
}

TensorDataPtr bitmask_sparse_view(Shape shape, Location mask, TensorDataPtr values, std::string what) {
  const auto flat =
      std::make_shared<BitmaskSparseView>(element_count(shape), std::move(mask), std::move(values), std::move(what));
  return reshape_view(flat, std::move(shape));
}

}  // namespace ferry
