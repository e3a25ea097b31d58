// What stands behind a Tensor. A new kind of storage, or a view of other tensors, implements these two classes.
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
  // If not, boxes may come in any order and from several threads, even for a sequential tensor.
  bool in_order = true;
  // If set, no box will reach outside it, so there is no use in reading further ahead.
  std::optional<Box> within = {};
  // Takes a constant text, from any thread, that says why the values may not be what the file's writer meant.
  std::function<void(std::string_view doubt)> on_doubt = {};
  // Each box will be read twice, so remote data is worth keeping.
  bool twice = false;

  // For another tensor, which this one reads in any order.
  ReadContext for_part(std::optional<Box> box = {}) const { return {poll, false, std::move(box), on_doubt, twice}; }
};

// One pass over a tensor. It holds whatever state the pass needs, so that the tensor itself has none.
class TensorReader {
 public:
  virtual ~TensorReader() = default;

  // Copies the stored elements of `box`, which falls on block boundaries, to `out`: row-major and little-endian.
  // Thread-safe, unless the tensor is sequential and was opened to be read in order.
  virtual void read(const Box& box, std::span<std::byte> out) = 0;
  // Where those bytes already lie in memory, so that they need not be read. Null if they do not.
  virtual const std::byte* view(const Box& /*box*/) const { return nullptr; }
  // Checks the container's checksum, if any, and reads whatever the pass has not. Called after the last read.
  virtual void verify(const Poll& /*poll*/) {}
};

// A weight of a quantized checkpoint, as the file has it.
struct StoredLayer {
  std::string name;  // When it was opened. It may be renamed since, and its parts are not.
  std::vector<Tensor> parts;
  std::optional<Scheme> scheme;                 // Empty if it cannot be read.
  std::shared_ptr<const std::string> settings;  // The checkpoint's, as JSON. Null if they cannot be read.
  bool needs_settings = false;                  // The parts would be misread without them.
  bool named_in_settings = false;
  bool settings_overridden = false;  // They are not those of the checkpoint's files.
};

// How a tensor of f32 values is stored, if that is in several parts.
struct Folded {
  Encoding encoding;
  uint64_t nbytes;
  std::shared_ptr<const StoredLayer> layer = {};
};

// Elements in the host's memory.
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

  // What the decoded values are multiplied by. Only quantized data has another than 1.
  virtual float scale() const { return 1; }

  // The reader must not outlive this object.
  virtual std::unique_ptr<TensorReader> open(const ReadContext& context) const = 0;

  // Adds what reading `box`, which is not empty, will need of remote sources.
  virtual void list_reads(const Box& /*box*/, ReadList& /*reads*/) const {}

  // If so, pieces are best read one at a time, and in row-major order.
  virtual bool sequential() const { return false; }
  // If so, any box costs no more than its own elements.
  virtual bool random_access() const { return location().has_value(); }
  // The same elements in the same order, under a shape that is cheaper to read whole: one axis, if they are stored in
  // row-major order. Null if there is none.
  virtual TensorDataPtr simplified() const { return nullptr; }
  // That part, one range for each axis, if the storage reads it better than a view could. Null if not.
  virtual TensorDataPtr sliced(const std::vector<Range>& /*ranges*/) const { return nullptr; }
  // A piece of at most `max_values` elements of a box of shape `within` that is cheap to read, and to write row-major.
  // Storage in large chunks may need a few times as many.
  virtual Shape piece_shape(const Shape& within, uint64_t max_values) const {
    return row_major_piece(within, max_values);
  }
  // If so, it can be read only in the pieces that tile it from its start.
  virtual bool fixed_pieces() const { return false; }
  // Where the elements lie, if a source holds them just as a reader would give them.
  virtual std::optional<Location> location() const { return std::nullopt; }
  // Where they lie, if that is memory that lives as long as this object.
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

// Stands for a tensor of a type that we do not know, or a damaged one. Opening it throws UnsupportedError or
// FormatError, with `message`.
TensorDataPtr unreadable_data(Shape shape, std::string message, bool damaged = false);

// Why a tensor of the unknown encoding cannot be read.
std::string why_unreadable(const Tensor& tensor);

// Null unless the tensor is a weight of a quantized checkpoint.
inline std::shared_ptr<const StoredLayer> stored_layer(const Tensor& tensor) {
  const std::optional<Folded> folded = tensor.data()->folded();
  return folded ? folded->layer : nullptr;
}

}  // namespace ferry
