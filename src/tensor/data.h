// The implementation behind a Tensor. A new kind of storage, or a new view of other tensors, implements two classes:
// TensorData, which is immutable and describes the elements, and TensorReader, which reads them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "io/extent.h"
#include "tensor/geometry.h"

namespace ferry {

struct ReadContext {
  Poll poll = {};
  // If false, boxes may be read in any order and from several threads, even from a sequential tensor.
  bool in_order = true;
  // If set, every box that is read lies inside this one, so the reader need not prepare anything outside it.
  std::optional<Box> within = {};
  // Receives a warning that the values may not be what the file's writer meant. The text must be a constant, and the
  // call may come from any thread.
  std::function<void(std::string_view doubt)> on_doubt = {};
  // If true, each box will be read twice, so remote data is worth keeping locally.
  bool twice = false;

  // Returns the context in which to open an underlying tensor, of which `box` will be read in any order.
  ReadContext for_part(std::optional<Box> box = {}) const { return {poll, false, std::move(box), on_doubt, twice}; }
};

// Serves one pass over a tensor. The reader holds all the state that reading needs, so that the tensor itself has none.
class TensorReader {
 public:
  virtual ~TensorReader() = default;

  // Copies the stored elements of `box`, which falls on block boundaries, to `out`: row-major and little-endian.
  // Thread-safe, unless the tensor is sequential and was opened to be read in order.
  virtual void read(const Box& box, std::span<std::byte> out) = 0;
  // Returns the address of the box's bytes if they are already contiguous in memory, and otherwise null.
  virtual const std::byte* view(const Box& /*box*/) const { return nullptr; }
  // Checks the container's checksum, if it has one, reading any bytes that were skipped. Call it after the last read.
  virtual void verify(const Poll& /*poll*/) {}
};

// A weight of a quantized checkpoint, as the file has it.
struct StoredLayer {
  std::string name;  // The weight's name in the file. A rename changes neither this nor the names in `parts`.
  std::vector<Tensor> parts;
  std::optional<Scheme> scheme;                 // Empty if the layer cannot be decoded.
  std::shared_ptr<const std::string> settings;  // The quantization config as JSON, or null if it is unreadable.
  bool needs_settings = false;                  // Whether the parts would be misread without the config.
  bool named_in_settings = false;               // Whether the config has an entry under the layer's name.
  bool settings_overridden = false;             // Whether the user changed the config with --quantization-config.
};

// Describes a "folded" tensor: one that is stored as several parts, such as codes and scales, and is read as f32.
// `encoding` only names the way of storing it, and `nbytes` is the size of all the parts.
struct Folded {
  Encoding encoding;
  uint64_t nbytes;
  std::shared_ptr<const StoredLayer> layer = {};
};

// The place of a tensor's elements in the host's memory.
struct InMemory {
  const std::byte* first;
  std::vector<int64_t> strides;  // In bytes. Empty for row-major order.
};

class TensorData;
using TensorDataPtr = std::shared_ptr<const TensorData>;

class TensorData {
 public:
  TensorData(Shape shape, Encoding encoding) : shape_(std::move(shape)), encoding_(encoding) {}
  virtual ~TensorData() = default;

  const Shape& shape() const { return shape_; }
  Encoding encoding() const { return encoding_; }

  // The factor by which the decoded values are multiplied. It is 1 for all but some quantized tensors.
  virtual float scale() const { return 1; }

  // The reader must not outlive this object.
  virtual std::unique_ptr<TensorReader> open(const ReadContext& context) const = 0;

  // Adds to `reads` the ranges of remote sources that reading `box` will need. The box must not be empty.
  virtual void list_reads(const Box& /*box*/, ReadList& /*reads*/) const {}

  // Whether the pieces should be read one at a time and in row-major order, as those of a deflated member should.
  virtual bool sequential() const { return false; }
  // Whether reading any box costs no more than reading that box's own elements.
  virtual bool random_access() const { return location().has_value(); }
  // Returns the same elements in the same order, under a shape that is cheaper to read whole, or null if there is no
  // such shape. Row-major storage simplifies to one axis.
  virtual TensorDataPtr simplified() const { return nullptr; }
  // Returns the slice with one range for each axis, if the storage reads it faster than a generic view would, or null.
  virtual TensorDataPtr sliced(const std::vector<Range>& /*ranges*/) const { return nullptr; }
  // Returns the shape of the pieces in which to read a box of shape `within`, so that they are cheap both to read and
  // to write in row-major order. A piece has at most `max_values` elements, or a few times that if the tensor is stored
  // in large chunks.
  virtual Shape piece_shape(const Shape& within, uint64_t max_values) const {
    return row_major_piece(within, max_values);
  }
  // Whether the tensor can be read only in pieces of `piece_shape`, on a grid that starts at its first element.
  virtual bool fixed_pieces() const { return false; }
  // Returns where the elements lie, if a source holds exactly the bytes that a reader would give.
  virtual std::optional<Location> location() const { return std::nullopt; }
  // Returns where the elements lie, if they are in memory that lives as long as this object.
  virtual std::optional<InMemory> in_memory() const {
    const std::optional<Location> found = location();
    if (!found || found->source->data() == nullptr) return std::nullopt;
    return InMemory{found->source->data() + found->offset, {}};
  }
  virtual std::optional<Folded> folded() const { return std::nullopt; }

 private:
  Shape shape_;
  Encoding encoding_;
};

inline TensorDataPtr simplest(const TensorDataPtr& data) {
  TensorDataPtr simpler = data->simplified();
  return simpler ? simpler : data;
}

inline void list_all_reads(const TensorData& data, ReadList& reads) {
  if (element_count(data.shape()) != 0) data.list_reads(whole_box(data.shape()), reads);
}

// `computed_data` makes a TensorData from two functions, which implement its `open` and, optionally, its `list_reads`.
// The functions live as long as the tensor does, so a reader may refer to what they capture.
using OpenReader = std::function<std::unique_ptr<TensorReader>(const ReadContext& context)>;
using ListReads = std::function<void(const Box& box, ReadList& reads)>;
TensorDataPtr computed_data(Shape shape, Encoding encoding, OpenReader open, ListReads list_reads = {});

// Returns a placeholder for a tensor that is damaged or of an unknown type. Opening it throws `message`, as a
// FormatError if it is `damaged` and otherwise as an UnsupportedError.
TensorDataPtr unreadable_data(Shape shape, std::string message, bool damaged = false);

// Returns the error message of a tensor whose encoding is `unknown`.
std::string why_unreadable(const Tensor& tensor);

// Returns null unless the tensor is a weight of a quantized checkpoint.
inline std::shared_ptr<const StoredLayer> stored_layer(const Tensor& tensor) {
  const std::optional<Folded> folded = tensor.data()->folded();
  return folded ? folded->layer : nullptr;
}

}  // namespace ferry
