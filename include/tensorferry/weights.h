/// Loading a model for an inference engine: ask for the weights, then fill one allocation on each backend with them.
///
///     ferry::WeightLoader loader(ferry::open("model.gguf"));
///     const ferry::Weight embedding = loader.require("token_embd.weight");  // As stored.
///     const ferry::Weight norm = loader.require("output_norm.weight", {.as = ferry::DType::kF32});
///     const ferry::Weights weights = loader.load();
///     const float* values = static_cast<const float*>(weights.data(norm));
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/archive.h"
#include "tensorferry/load.h"

namespace ferry {

/// One block of a backend's memory.
struct Allocation {
  void* address = nullptr;
  /// The memory is freed when the last copy of this pointer is destroyed.
  std::shared_ptr<void> owner = {};
  /// If true, the loader writes straight to `address`, and never calls `upload`.
  bool is_host_memory = false;
  /// If this is a CUDA device, the loader fills the memory as `ferry::load` would, and never calls `upload`. Both
  /// `address` and the backend's alignment must then be multiples of 16.
  Device device = {};
};

/// Where weights go: a GPU, or a runtime's own buffers.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Each weight's offset in the allocation is a multiple of this.
  virtual uint64_t alignment() const { return 64; }
  /// The loader calls this once for each load that has a weight to put there. It must throw if there is no room.
  virtual Allocation allocate(uint64_t size) = 0;
  /// Copies a piece of at most a few MiB, whose bytes are valid only during the call. Calls come from several threads
  /// and in any order, but one at a time for each backend.
  virtual void upload(const Allocation& allocation, uint64_t offset, std::span<const std::byte> bytes) = 0;
  /// A backend that can compute from the host's memory may return the alignment that it needs there. A weight that a
  /// local file holds as it is requested, and so aligned, then points into a mapping of that file. Only the other
  /// weights go to `allocate`. The default, 0, maps nothing.
  virtual uint64_t mapping_alignment() const { return 0; }
};

/// Returns the backend for ordinary memory, which uses huge pages where the system gives them.
Backend& host_backend();

/// Returns a backend that maps what it can, and puts the other weights in ordinary memory. Each weight's address is a
/// multiple of `alignment`, and is also aligned for its type. Throws std::invalid_argument unless `alignment` is a
/// power of two.
std::unique_ptr<Backend> mapped_backend(uint64_t alignment = 1);

/// Returns a backend for a GPU's memory, with an alignment of 256 bytes. Throws DeviceError if there is no such GPU.
std::unique_ptr<Backend> cuda_backend(int device = 0);

/// One rank's share of a weight, for tensor parallelism.
struct Shard {
  /// The axis to divide, outermost first. For a linear layer, 0 divides the outputs and 1 the inputs.
  size_t axis = 0;
  uint64_t rank = 0;
  /// The number of ranks.
  uint64_t ranks = 1;
  /// The axis is dealt out in units of this many indexes, such as the size of a head.
  uint64_t granularity = 1;
  /// Allows a number of units that is no multiple of `ranks`. The first ranks then get one unit more than the others.
  bool uneven = false;
  /// Allows fewer units than ranks, if their number divides `ranks`. Neighbouring ranks then get the same unit, as the
  /// key and value heads of grouped-query attention need.
  bool replicate = false;
  /// For a tensor that is stored fused, the lengths of its parts along the axis, such as those of Q, K and V. Each part
  /// is divided by itself, and the rank's shares are joined in order.
  std::vector<uint64_t> sections = {};

  /// Returns the rank's range of an axis, or of a section, of `length` indexes. Throws std::invalid_argument if that
  /// length cannot be divided as the members say.
  Range range(uint64_t length) const;
};

/// The steps apply in the order `slice`, `shard`, joining, `shape`, `as`.
struct WeightRequest {
  /// The encoding to convert to, such as f32 or f16. By default the weight stays as it is stored, quantized blocks
  /// included, except that a weight that is stored in several parts, such as GPTQ's codes and scales, becomes f32.
  std::optional<Encoding> as = {};
  /// Another shape with the same number of elements.
  std::optional<Shape> shape = {};
  /// The ranges to take, as in `Tensor::slice`. Axes after the last range are taken whole.
  std::vector<Range> slice = {};
  std::optional<Shard> shard = {};
  /// Where the weight goes, in place of the backend that `load` is given. It must live until `load` returns.
  Backend* backend = nullptr;
};

/// One of the tensors that a weight is joined from. If it has no `slice` or no `shard`, it takes the request's.
struct WeightPart {
  std::string name;
  std::vector<Range> slice = {};
  std::optional<Shard> shard = {};
};

/// A weight as it will be in memory.
struct Weight {
  std::string name;
  Shape shape;
  Encoding encoding;
  uint64_t nbytes;
  /// The weight's index among the loader's requests. Requests for the same bytes on the same backend share a slot.
  size_t slot;
  /// The factor by which the caller must still multiply the values. It is 1 unless the weight comes from an SBS file
  /// and is loaded as it is stored.
  float scale = 1;
};

/// A block of memory that holds loaded weights: a backend's allocation, or a mapping of a file.
struct WeightBuffer {
  Allocation allocation = {};
  uint64_t size = 0;
  /// The backend that allocated the memory, which this pointer does not keep alive. It is null for a mapping.
  const Backend* backend = nullptr;
  /// For a mapping, the file's name, and the offset in it at which the mapping starts. A mapping starts at a page, and
  /// reaches to the end of the file's last mapped weight.
  std::string file = {};
  uint64_t file_offset = 0;

  bool is_mapped() const { return backend == nullptr; }
};

/// Loaded weights. They need neither the loader nor the archive, and copies of this object share the memory.
///
/// A mapping is private, so writing to it does not change the file. The file may be deleted, or be replaced by a
/// rename. But if another program writes into it, mapped weights may change, and if the file is shortened, touching
/// them raises SIGBUS. Weights that are not mapped do not depend on the file.
class Weights {
 public:
  /// One buffer for each mapped file, and then one for each backend that was given a weight.
  const std::vector<WeightBuffer>& buffers() const { return buffers_; }
  size_t buffer_index(const Weight& weight) const { return places_.at(weight.slot).buffer; }
  const WeightBuffer& buffer(const Weight& weight) const { return buffers_[buffer_index(weight)]; }
  bool is_mapped(const Weight& weight) const { return buffer(weight).is_mapped(); }
  /// Returns the weight's offset in its buffer.
  uint64_t offset(const Weight& weight) const { return places_.at(weight.slot).offset; }
  /// Returns the weight's address in its backend's memory, or in a mapping.
  void* data(const Weight& weight) const {
    return static_cast<std::byte*>(buffer(weight).allocation.address) + offset(weight);
  }

  /// These two describe the allocation of the backend that `load` was given. It is empty if no weight went there.
  const Allocation& allocation() const { return main_.allocation; }
  uint64_t size() const { return main_.size; }

  /// For the library's own use.
  struct Place {
    size_t buffer = 0;
    uint64_t offset = 0;
  };

 private:
  friend class WeightLoader;
  Weights() = default;

  std::vector<WeightBuffer> buffers_;
  std::vector<Place> places_;
  WeightBuffer main_;
};

/// For the library's own use.
struct WeightRecipe;

/// Collects requests for weights, and then loads them all at once. It holds the file open until it is destroyed.
class WeightLoader {
 public:
  explicit WeightLoader(Archive archive) : archive_(std::move(archive)) {}

  const Archive& archive() const { return archive_; }
  const Metadata& metadata() const { return archive_.metadata; }

  /// Requests a weight, and reads nothing yet. Throws std::out_of_range, with the nearest name, if there is no such
  /// tensor, and std::invalid_argument for a shape, slice or shard that does not fit it. Throws UnsupportedError if
  /// there is no such conversion, or if a cut falls inside a block and `as` names no other encoding.
  Weight require(std::string_view name, const WeightRequest& request = {});
  /// Works as `require`, but returns nothing if there is no such tensor.
  std::optional<Weight> optional(std::string_view name, const WeightRequest& request = {});

  /// Requests a weight called `name` that is joined from `parts` along `axis`, such as a fused QKV projection. The
  /// request's `slice` and `shard` apply to each part, and not to the result. A part that is stored in the result's
  /// encoding keeps its bytes.
  ///
  /// Throws as `require` does. Throws std::invalid_argument if the parts differ in another dimension, and
  /// UnsupportedError if they differ in their encodings or scales and `as` does not settle that.
  Weight concatenate(std::string name, const std::vector<WeightPart>& parts, size_t axis = 0,
                     const WeightRequest& request = {});
  /// Works as `concatenate`, but stacks parts of one shape, such as experts, along a new first axis.
  Weight stack(std::string name, const std::vector<WeightPart>& parts, const WeightRequest& request = {});

  /// Makes one allocation on each backend, and then fills them all in parallel, in the order of the files, converting
  /// piece by piece. `backend` gets the weights that name none. If anything throws, every allocation is released.
  ///
  /// The backends decide the devices. If the options have a stream, the weights on its GPU are ready for whatever is
  /// queued on that stream next. With several GPUs, `options.device` must say which one the stream belongs to.
  Weights load(Backend& backend = host_backend(), const ReadOptions& options = {}) const;

 private:
  Weight add(std::string name, WeightRecipe recipe, Backend* backend);

  Archive archive_;
  std::vector<std::pair<std::shared_ptr<const WeightRecipe>, Backend*>> slots_;
  std::map<std::pair<std::string, const Backend*>, size_t> slot_of_;
};

}  // namespace ferry
