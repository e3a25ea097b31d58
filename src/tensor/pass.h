#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/ordered_sum.h"
#include "encodings/compare.h"
#include "tensor/data.h"
#include "tensor/geometry.h"
#include "tensor/importance.h"
#include "tensor/observer.h"

namespace ferry {

class Moments;

// Throws UnsupportedError unless the tensor can be read in that encoding.
void check_conversion(const Tensor& tensor, Encoding target);

// Throws UnsupportedError unless the tensor's values can be decoded.
void check_decodable(const Tensor& tensor);

// What a pass does besides changing the encoding.
struct PassOptions {
  // The importance matrix. If it is set, each piece consists of whole rows. The caller must have checked it against the
  // tensor, and may set it only for an encoding that takes one.
  std::shared_ptr<const Importance> importance = {};
  // A calibration's moments. If they are set, the tensor is encoded with error feedback, and `importance` must be null.
  // They must have the tensor's shape, and the encoding must be one that `takes_feedback`. Such a pass has no observer
  // and no scale, and gives all its bytes to `Output::emit`.
  std::shared_ptr<const Moments> moments = {};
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
  uint64_t damaged_blocks = 0;
  Deviation deviation = {};     // Set only under PassOptions::measure.
  float scale = 1;              // The output's scale: newly chosen, or the source's if blocks were copied.
  std::string_view doubt = {};  // The warning that ReadContext::on_doubt received, if any.
};

// One of the results of a pass: a tensor in an encoding. `tensor` must outlive the pass.
struct PassTarget {
  const Tensor* tensor;
  Encoding encoding;
  PassOptions options = {};
};

// Whether one pass can serve both targets. Their tensors must have the same elements, but may differ in shape.
bool can_share_pass(const PassTarget& a, const PassTarget& b);

// Whether two targets that can share a pass get the same bytes and the same PassResult from it.
bool have_same_result(const PassTarget& a, const PassTarget& b);

// Reads a tensor, or a box of it, in pieces of bounded size, and converts each piece to one or more encodings. The
// pieces depend only on the tensor and the encodings, and never on the number of threads.
//
// Call `open`, then `run` for each piece, then `finish`. Any threads may call `run`, but if the pass is `sequential`,
// the pieces must be read in order and one at a time.
class Pass {
 public:
  enum class Order : uint8_t {
    kAny,       // Pieces may be tiles, each with several runs of output.
    kRowMajor,  // Each piece is one contiguous run of the output, right after the previous piece.
  };

  // `memory` and `room` are only for a pass with one target.
  struct Output {
    // The start of the whole row-major output, if the output is in memory.
    std::byte* memory = nullptr;
    // If `memory` is null, this receives each run of a target's converted bytes, with its offset in that output.
    std::function<void(size_t target, uint64_t offset, std::span<const std::byte> bytes)> emit = {};
    // Runs as soon as the piece has been read, and before it is converted.
    std::function<void()> after_read = {};
    // May lend a buffer, aligned to 64 bytes, in which to build the bytes for `emit`. It returns null to decline.
    std::function<std::byte*(uint64_t size)> room = {};
  };

  // Throws UnsupportedError if there is no such conversion, and std::invalid_argument for a bad box. All of `targets`
  // must be able to share a pass.
  Pass(std::vector<PassTarget> targets, Order order);
  Pass(const Tensor& tensor, Encoding target, Order order) : Pass({{&tensor, target}}, order) {}
  Pass(const Tensor& tensor, Encoding target, const Box& box);

  // Tells the pass that its first target starts at `offset` in a file. Where blocks allow, the borders of the pieces
  // move to file offsets that are multiples of the piece size. The operating system's page cache then holds each piece
  // as one unit, which makes writing faster.
  void align_to(uint64_t offset);

  uint64_t pieces() const { return grid_->count(); }
  bool sequential() const { return data_->sequential() || observes_in_order(); }
  // Whether `open` first copies the tensor into row-major order.
  bool reorders() const { return reorders_; }
  bool quantizes() const;

  void open(const Poll& poll);
  // Returns the number of values in the piece. Between two targets, it calls `poll_this_thread`.
  uint64_t run(uint64_t piece, const Output& output);
  // With `verify`, checks the checksum of the whole tensor, even if only a box of it was read.
  void finish(bool verify, const Poll& poll);
  // Call this after `finish`.
  PassResult result(size_t target = 0) const;

 private:
  // What the pass learns about a target while it runs.
  struct Tally {
    float scale = 1;
    std::atomic<uint64_t> overflows = 0;
    std::atomic<uint64_t> underflows = 0;
    std::atomic<uint64_t> damaged_blocks = 0;
    OrderedSum<Deviation> deviation;
  };
  // A piece that has been read, or some whole rows of it.
  struct Input {
    uint64_t first;  // The index of the first value.
    uint64_t count;
    const std::byte* elements;
    const std::byte* floats;  // The elements as f32, or null if no target needs them ahead of its own conversion.
  };

  const Tensor& tensor() const { return *targets_[0].tensor; }
  // Returns the moments of the targets that have some, or null.
  const Moments* moments() const;
  Observer* observer() const { return targets_[0].options.observer.get(); }
  bool observes_in_order() const { return observer() != nullptr && observer()->in_order(); }
  bool quantizes(const PassTarget& target) const {
    return target.encoding.is_quantized() && target.encoding != data_->encoding();
  }
  bool chooses_scale(const PassTarget& target) const;
  // Whether each piece is decoded to f32 before the targets see it.
  bool decodes_first() const;
  bool has_target_that_spans_rows() const;
  // Returns the least number of values that are whole blocks of the source and of every target.
  uint64_t common_block() const;
  // Returns a power of two of values that take at most `bytes` in every encoding that the pass handles.
  uint64_t values_in(uint64_t bytes) const;

  void cut(const Box& box);
  void cut_whole();
  void cut_flat();
  // Makes each piece one run of the output, and a whole number of blocks if a target's blocks run across rows.
  void put_in_order();
  // Makes each piece, which is one run already, a multiple of `row` values.
  void cut_into_rows(uint64_t row);
  // Makes each piece some whole rows of one matrix. The grid then has three axes, whereas the data is flat.
  void cut_for_feedback();
  void choose_scales(TensorReader& reader, const Poll& poll);
  uint64_t run_with_feedback(uint64_t piece, const Output& output);
  // Returns the target's bytes for the input, which are either at `out` or the input's own elements. If the target is
  // measured, this adds to `deviation`.
  const std::byte* convert(size_t index, const Input& input, std::byte* out, Deviation& deviation);

  std::vector<PassTarget> targets_;
  std::vector<Tally> tallies_;
  std::shared_ptr<const TensorData> data_;
  bool reorders_ = false;
  std::optional<PieceGrid> grid_;
  std::unique_ptr<TensorReader> reader_;
  std::shared_ptr<const void> open_moments_;
  std::mutex doubt_mutex_;
  std::string_view doubt_;
};

}  // namespace ferry
