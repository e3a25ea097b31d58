#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "base/ordered_sum.h"
#include "encodings/compare.h"
#include "tensor/data.h"
#include "tensor/geometry.h"
#include "tensor/importance.h"
#include "tensor/observer.h"

namespace ferry {

// Throws UnsupportedError unless the tensor can be read in that encoding.
void check_conversion(const Tensor& tensor, Encoding target);

// Throws UnsupportedError unless the tensor's values can be decoded.
void check_decodable(const Tensor& tensor);

// What a pass does besides changing the encoding.
struct PassOptions {
  // The importance matrix. If it is set, each piece consists of whole rows. The caller must have checked it against the
  // tensor, and may set it only for an encoding that takes one.
  std::shared_ptr<const Importance> importance = {};
  // Whether to throw Error for a NaN or an infinity, be it in the source or the result of a cast.
  bool must_be_finite = false;
  // Whether to compare the converted values with the originals.
  bool measure = false;
  // Whether to give the output a per-tensor scale if its values exceed the largest that the encoding can hold. If
  // false, such values throw Error.
  bool may_scale = false;
  // Sees each piece before it is converted.
  std::shared_ptr<Observer> observer = {};
};

struct PassResult {
  uint64_t overflows = 0;
  uint64_t underflows = 0;
  Deviation deviation = {};     // Set only under PassOptions::measure.
  float scale = 1;              // The output's scale: newly chosen, or the source's if blocks were copied.
  std::string_view doubt = {};  // The warning that ReadContext::on_doubt received, if any.
};

// Reads a tensor, or a box of it, in pieces of bounded size, and converts each piece to an encoding. The pieces depend
// only on the tensor and the encodings, and never on the number of threads.
//
// Call `open`, then `run` for each piece, then `finish`. Any threads may call `run`, but if the pass is `sequential`,
// the pieces must be read in order and one at a time.
class Pass {
 public:
  enum class Order : uint8_t {
    kAny,       // Pieces may be tiles, each with several runs of output.
    kRowMajor,  // Each piece is one contiguous run of the output, right after the previous piece.
  };

  struct Output {
    // The start of the whole row-major output, if the output is in memory.
    std::byte* memory = nullptr;
    // If `memory` is null, this receives each run of converted bytes, with its offset in the output.
    std::function<void(uint64_t offset, std::span<const std::byte> bytes)> emit = {};
    // Runs as soon as the piece has been read, and before it is converted.
    std::function<void()> after_read = {};
    // May lend a buffer, aligned to 64 bytes, in which to build the bytes for `emit`. It returns null to decline.
    std::function<std::byte*(uint64_t size)> room = {};
  };

  // Throws UnsupportedError if there is no such conversion, and std::invalid_argument for a bad box.
  Pass(const Tensor& tensor, Encoding target, Order order, PassOptions options = {});
  Pass(const Tensor& tensor, Encoding target, const Box& box);

  // Tells the pass that its output starts at `offset` in a file. Where blocks allow, the borders of the pieces move to
  // file offsets that are multiples of the piece size. The operating system's page cache then holds each piece as one
  // unit, which makes writing faster.
  void align_to(uint64_t offset);

  uint64_t pieces() const { return grid_->count(); }
  bool sequential() const { return data_->sequential() || observes_in_order(); }
  // Whether `open` first copies the tensor into row-major order.
  bool reorders() const { return reorders_; }
  bool quantizes() const { return target_.is_quantized() && target_ != data_->encoding(); }

  void open(const Poll& poll);
  // Returns the size of the converted piece.
  uint64_t run(uint64_t piece, const Output& output);
  // With `verify`, checks the checksum of the whole tensor, even if only a box of it was read.
  PassResult finish(bool verify, const Poll& poll);

 private:
  bool observes_in_order() const { return options_.observer && options_.observer->in_order(); }
  void cut(const Box& box);
  void cut_whole();
  // Makes each piece one run of the output, and a whole number of blocks if the target's blocks run across rows.
  void put_in_order();
  void choose_scale(TensorReader& reader, const Poll& poll);
  // `first` is the index of the piece's first value.
  void convert(uint64_t piece, uint64_t first, uint64_t count, const std::byte* in, std::byte* out);
  Outcome encode_rows(uint64_t first_row, uint64_t count, const std::byte* in, std::byte* out) const;

  const Tensor& tensor_;
  std::shared_ptr<const TensorData> data_;
  Encoding target_;
  PassOptions options_;
  bool reorders_ = false;
  float scale_ = 1;
  std::optional<PieceGrid> grid_;
  std::unique_ptr<TensorReader> reader_;
  std::atomic<uint64_t> overflows_ = 0;
  std::atomic<uint64_t> underflows_ = 0;
  std::mutex doubt_mutex_;
  std::string_view doubt_;
  OrderedSum<Deviation> deviation_;
};

}  // namespace ferry
