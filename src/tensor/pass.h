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

// The same, unless its values can be decoded.
void check_decodable(const Tensor& tensor);

// What a conversion does besides changing the encoding.
struct PassOptions {
  // Checked against the tensor, and only for an encoding that takes one. Each piece is then whole rows.
  std::shared_ptr<const Importance> importance = {};
  // Throws Error for a NaN or an infinity, whether it is read or comes of a cast.
  bool must_be_finite = false;
  // Compares the converted values with the originals.
  bool measure = false;
  // Gives the tensor a scale if its values pass the encoding's largest, which is otherwise an Error.
  bool may_scale = false;
  // Sees each piece before it is converted.
  std::shared_ptr<Observer> observer = {};
};

struct PassResult {
  uint64_t overflows = 0;
  uint64_t underflows = 0;
  Deviation deviation = {};     // If it was measured.
  float scale = 1;              // Of the output: the one that was chosen, or the source's if its blocks were copied.
  std::string_view doubt = {};  // See ReadContext.
};

// Reads a tensor, or a box of it, in pieces of bounded size, and converts each to an encoding. The pieces depend only
// on the tensor and the encodings.
//
// Call `open`; `run` for each piece, from any threads (in order and one read at a time if `sequential`); then `finish`.
class Pass {
 public:
  enum class Order : uint8_t {
    kAny,       // Pieces may be tiles, each with several runs of output.
    kRowMajor,  // Each piece is one run, which follows that of the piece before.
  };

  struct Output {
    // The start of the whole row-major output, if it is memory.
    std::byte* memory = nullptr;
    // If not, this takes the converted bytes and their offset in it.
    std::function<void(uint64_t offset, std::span<const std::byte> bytes)> emit = {};
    // Runs as soon as the piece has been read, and before it is converted.
    std::function<void()> after_read = {};
    // Gives memory, aligned to 64 bytes, in which to make what is emitted; or null.
    std::function<std::byte*(uint64_t size)> room = {};
  };

  // Throws UnsupportedError if there is no such conversion, and std::invalid_argument for a bad box.
  Pass(const Tensor& tensor, Encoding target, Order order, PassOptions options = {});
  Pass(const Tensor& tensor, Encoding target, const Box& box);

  // Moves the borders of the pieces, where blocks allow, to round offsets of a file in which the output starts at
  // `offset`. The system then caches each piece as one unit, which makes writing it faster.
  void align_to(uint64_t offset);

  uint64_t pieces() const { return grid_->count(); }
  bool sequential() const { return data_->sequential() || observes_in_order(); }
  // If so, `open` first copies the tensor into row-major order.
  bool reorders() const { return reorders_; }
  bool quantizes() const { return target_.is_quantized() && target_ != data_->encoding(); }

  void open(const Poll& poll);
  // Returns the size of the converted piece.
  uint64_t run(uint64_t piece, const Output& output);
  // Checks the checksum, even if only a box was read.
  PassResult finish(bool verify, const Poll& poll);

 private:
  bool observes_in_order() const { return options_.observer && options_.observer->in_order(); }
  void cut(const Box& box);
  void cut_whole();
  // Makes each piece one run, of whole blocks if they run across rows.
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
