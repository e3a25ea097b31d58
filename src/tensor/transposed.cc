// A few rows of a transposed view are a few bytes of every stored row, which would be slow to read. So the reader loads
// a "band" of many view rows at a time, of at most 8 MiB, and serves reads from it. A band is divided into "slabs" of
// neighbouring columns. Each slab is read and transposed on its own, in the cache, so the threads that need the same
// band share the work of loading it.
#include "tensor/transposed.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "base/arithmetic.h"
#include "base/pages.h"
#include "base/scratch.h"
#include "kernels/bit_fields.h"
#include "kernels/reorder.h"
#include "tensor/runs.h"
#include "tensor/views.h"

namespace ferry {
namespace {

constexpr uint64_t kMostBandBytes = 8 << 20;
constexpr uint64_t kRunBytes = 2048;     // The bytes to read from each stored row: enough to be worth a system call.
constexpr uint64_t kSlabRowBytes = 512;  // The width of a slab, chosen so that a slab fits the second-level cache.
constexpr uint64_t kNibbleGroup = 8;

struct Transposition {
  TensorDataPtr base;
  std::optional<NibbleOrder> nibbles;

  uint64_t stored_width() const { return base->encoding().block_bytes(); }
  uint64_t width() const { return nibbles ? 1 : stored_width(); }
  // One stored element has values for `rows_per_element` rows of the view. Rows are loaded in multiples of
  // `row_multiple`.
  uint64_t rows_per_element() const { return nibbles ? 2 * stored_width() : 1; }
  uint64_t row_multiple() const { return nibbles ? std::max(kNibbleGroup, rows_per_element()) : 1; }

  Shape shape() const {
    Shape swapped = base->shape();
    const size_t last = swapped.size() - 1;
    std::swap(swapped[last - 1], swapped[last]);
    swapped[last - 1] *= rows_per_element();
    if (nibbles) swapped[last] = ceil_div(swapped[last], 2);
    return swapped;
  }
};

// A box of the view within one matrix, kept as slabs of neighbouring columns.
class Band {
 public:
  // Reuses the memory of `spent`, a band that is no longer needed, if that memory is large enough.
  Band(const Transposition& how, Box box, Band* spent = nullptr)
      : how_(how),
        box_(std::move(box)),
        last_(box_.shape.size() - 1),
        slab_columns_(kSlabRowBytes / how.width()),
        slabs_(ceil_div(box_.shape[last_], slab_columns_)),
        bytes_(spent != nullptr && spent->nbytes() >= nbytes() ? std::move(spent->bytes_)
                                                               : allocate_blocks(std::array{nbytes()})[0]) {}

  // Loads each slab that no other thread is loading, and then waits for the rest.
  void load(TensorReader& base) {
    for (const bool wait : {false, true}) {
      for (size_t index = 0; index < slabs_.size(); ++index) {
        Slab& slab = slabs_[index];
        if (slab.loaded) continue;
        std::unique_lock lock(slab.mutex, std::defer_lock);
        if (wait) lock.lock();
        if (!(wait || lock.try_lock()) || slab.loaded) continue;
        load_slab(base, index * slab_columns_);
        slab.loaded = true;
      }
    }
  }

  // Copies part of a row to `out`, and returns the end of the copy. `row` and `column` are indexes into the view.
  std::byte* copy_row(uint64_t row, uint64_t column, uint64_t count, std::byte* out) const {
    row -= box_.start[last_ - 1];
    column -= box_.start[last_];
    if (how_.nibbles) {  // In a slab, the rows that came from low nibbles precede those from high nibbles.
      const uint64_t place = row - row % kNibbleGroup + (*how_.nibbles)[row % kNibbleGroup];
      row = place % 2 * (rows() / 2) + place / 2;
    }
    const uint64_t width = how_.width();
    for (uint64_t skipped = column % slab_columns_, first = column - skipped; count > 0; first += slab_columns_) {
      const uint64_t columns = columns_of_slab(first);
      const uint64_t taken = std::min(columns - skipped, count);
      out = std::copy_n(bytes_.get() + (first * rows() + row * columns + skipped) * width, taken * width, out);
      count -= taken;
      skipped = 0;
    }
    return out;
  }

 private:
  struct Slab {
    std::mutex mutex;
    std::atomic<bool> loaded = false;
  };

  uint64_t nbytes() const { return element_count(box_.shape) * how_.width(); }
  uint64_t rows() const { return box_.shape[last_ - 1]; }
  uint64_t columns_of_slab(uint64_t first) const { return std::min(slab_columns_, box_.shape[last_] - first); }

  void load_slab(TensorReader& base, uint64_t first) {
    const uint64_t columns = columns_of_slab(first);
    const uint64_t rows_per_column = how_.nibbles ? 2 : 1;
    Box stored = box_;
    stored.start[last_ - 1] = (box_.start[last_] + first) * rows_per_column;
    stored.shape[last_ - 1] =
        std::min(columns * rows_per_column, how_.base->shape()[last_ - 1] - stored.start[last_ - 1]);
    stored.start[last_] = box_.start[last_ - 1] / how_.rows_per_element();
    stored.shape[last_] = rows() / how_.rows_per_element();
    const uint64_t run = stored.shape[last_] * how_.stored_width();
    const Scratch scratch(columns * rows_per_column * run);
    const std::span<std::byte> runs = scratch.bytes();
    base.read(stored, runs.first(stored.shape[last_ - 1] * run));

    if (how_.nibbles) {
      std::ranges::fill(runs.subspan(stored.shape[last_ - 1] * run), std::byte{0});
      for (std::byte* pair = runs.data(); pair < runs.data() + runs.size(); pair += 2 * run)
        pair_nibbles(pair, pair + run, run, pair, pair + run);
    }
    const std::array strides{static_cast<int64_t>(how_.width()), static_cast<int64_t>(rows_per_column * run)};
    gather(runs.data(), std::array{rows(), columns}, strides, how_.width(),
           bytes_.get() + first * rows() * how_.width());
  }

  const Transposition& how_;
  Box box_;
  size_t last_;
  uint64_t slab_columns_;
  std::vector<Slab> slabs_;
  std::shared_ptr<std::byte> bytes_;
};

class TransposedReader final : public TensorReader {
 public:
  TransposedReader(const Transposition& how, Box within, const ReadContext& context)
      : how_(how),
        within_(std::move(within)),
        last_(within_.shape.size() - 1),
        base_(how.base->open(context.for_part())) {
    const uint64_t multiple = how.row_multiple();
    const uint64_t end = round_up(within_.start[last_ - 1] + within_.shape[last_ - 1], multiple);
    within_.start[last_ - 1] = within_.start[last_ - 1] / multiple * multiple;
    within_.shape[last_ - 1] = end - within_.start[last_ - 1];
    const uint64_t row_bytes = std::max<uint64_t>(within_.shape[last_] * how.width(), 1);
    band_rows_ =
        std::min(std::bit_floor(kMostBandBytes / row_bytes), kRunBytes / how.stored_width() * how.rows_per_element());
  }

  void read(const Box& box, std::span<std::byte> out) override {
    if (out.empty()) return;
    const uint64_t end = box.start[last_ - 1] + box.shape[last_ - 1];
    const bool keeps_bands = band_rows_ >= how_.row_multiple();
    if (box.shape[last_ - 1] * box.shape[last_] != element_count(box.shape) ||
        (!keeps_bands && out.size() > kRunBytes * kSlabRowBytes))
      return for_each_half(box, out, [&](const Box& half, std::span<std::byte> part) { read(half, part); });

    std::byte* next = out.data();
    for (uint64_t row = box.start[last_ - 1]; row < end;) {
      const Box place = keeps_bands ? band_around(box, row) : rows_around(box, row);
      const std::shared_ptr<Band> band = keeps_bands ? shared_band(place) : std::make_shared<Band>(how_, place);
      band->load(*base_);
      for (; row < std::min(end, place.start[last_ - 1] + place.shape[last_ - 1]); ++row)
        next = band->copy_row(row, box.start[last_], box.shape[last_], next);
    }
  }

  void verify(const Poll& poll) override { base_->verify(poll); }

 private:
  Box band_around(Box box, uint64_t row) const {
    const uint64_t skipped = (row - within_.start[last_ - 1]) / band_rows_ * band_rows_;
    box.start[last_ - 1] = within_.start[last_ - 1] + skipped;
    box.shape[last_ - 1] = std::min(band_rows_, within_.shape[last_ - 1] - skipped);
    box.start[last_] = within_.start[last_];
    box.shape[last_] = within_.shape[last_];
    return box;
  }

  // Returns the smallest loadable group of rows that includes `row`, cut to the box's columns. It is used in place of
  // `band_around` when even one such group of whole rows would exceed kMostBandBytes.
  Box rows_around(Box box, uint64_t row) const {
    box.shape[last_ - 1] = how_.row_multiple();
    box.start[last_ - 1] = row - row % how_.row_multiple();
    return box;
  }

  // Returns the band at `place`, sharing it if another thread has it. Each thread keeps only its latest band alive.
  std::shared_ptr<Band> shared_band(const Box& place) {
    const std::lock_guard lock(mutex_);
    Latest& own = latest_[std::this_thread::get_id()];
    if (own.band && own.start == place.start) return own.band;
    const std::shared_ptr<Band> previous = std::move(own.band);
    const auto is_previous = [&](const auto& other) { return other.second.band == previous; };
    if (previous && std::ranges::none_of(latest_, is_previous)) spent_ = previous;
    for (const auto& [thread, other] : latest_) {
      if (other.band && other.start == place.start) return (own = other).band;
    }
    return (own = {place.start, std::make_shared<Band>(how_, place, std::exchange(spent_, nullptr).get())}).band;
  }

  struct Latest {
    Shape start;
    std::shared_ptr<Band> band;
  };

  const Transposition& how_;
  Box within_;
  size_t last_;
  std::unique_ptr<TensorReader> base_;
  uint64_t band_rows_ = 0;
  std::mutex mutex_;
  std::map<std::thread::id, Latest> latest_;
  std::shared_ptr<Band> spent_;
};

TensorDataPtr view_of(const Transposition& how) {
  const auto open = [how](const ReadContext& context) {
    return std::make_unique<TransposedReader>(how, context.within.value_or(whole_box(how.shape())), context);
  };
  const auto list_reads = [base = how.base](const Box& box, ReadList& reads) {
    Box matrices = whole_box(base->shape());
    std::copy_n(box.start.begin(), box.start.size() - 2, matrices.start.begin());
    std::copy_n(box.shape.begin(), box.shape.size() - 2, matrices.shape.begin());
    base->list_reads(matrices, reads);
  };
  return computed_data(how.shape(), how.nibbles ? DType::kU8 : how.base->encoding(), open, list_reads);
}

}  // namespace

TensorDataPtr transposed_view(const TensorDataPtr& base) { return view_of({base, std::nullopt}); }

Tensor transposed(const Tensor& tensor) {
  const TensorDataPtr values = transposed_view(plain_elements(tensor.data()));
  const std::optional<Folded> folded = tensor.data()->folded();
  return {tensor.name(), folded ? folded_view(values, *folded) : values};
}

TensorDataPtr transposed_nibbles_view(const TensorDataPtr& base, const NibbleOrder& order) {
  return view_of({base, order});
}

}  // namespace ferry
