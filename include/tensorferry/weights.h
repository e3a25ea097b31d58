/// Loading a model for an inference engine: ask for the weights, then fill one allocation with all of them.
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

  /// Each weight's offset is a multiple of this.
  virtual uint64_t alignment() const { return 64; }
  /// The loader calls this once for each load. It must throw if there is no room.
  virtual Allocation allocate(uint64_t size) = 0;
  /// Copies a piece of at most a few MiB, whose bytes are valid only during the call. Calls come from several threads
  /// and in any order, but one at a time.
  virtual void upload(const Allocation& allocation, uint64_t offset, std::span<const std::byte> bytes) = 0;
};

/// Returns the backend for ordinary memory, which uses huge pages where the system gives them.
Backend& host_backend();

/// Returns a backend for a GPU's memory, with an alignment of 256 bytes. Throws DeviceError if there is no such GPU.
std::unique_ptr<Backend> cuda_backend(int device = 0);

struct WeightRequest {
  /// The encoding to convert to, such as f32 or f16. By default the weight stays as it is stored, quantized blocks
  /// included, except that a weight that is stored in several parts, such as GPTQ's codes and scales, becomes f32.
  std::optional<Encoding> as = {};
  /// Another shape with the same number of elements.
  std::optional<Shape> shape = {};
};

/// A weight as it will be in memory.
struct Weight {
  std::string name;
  Shape shape;
  Encoding encoding;
  uint64_t nbytes;
  /// The weight's index among the loader's requests. Requests for the same bytes share a slot.
  size_t slot;
  /// The factor by which the caller must still multiply the values. It is 1 unless the weight comes from an SBS file
  /// and is loaded as it is stored.
  float scale = 1;
};

/// Loaded weights. They need neither the loader nor the file.
class Weights {
 public:
  const Allocation& allocation() const { return allocation_; }
  uint64_t size() const { return size_; }
  uint64_t offset(const Weight& weight) const { return offsets_.at(weight.slot); }
  /// Returns the weight's address in the backend's memory.
  void* data(const Weight& weight) const { return static_cast<std::byte*>(allocation_.address) + offset(weight); }

 private:
  friend class WeightLoader;
  Weights(Allocation allocation, uint64_t size, std::vector<uint64_t> offsets)
      : allocation_(std::move(allocation)), size_(size), offsets_(std::move(offsets)) {}

  Allocation allocation_;
  uint64_t size_;
  std::vector<uint64_t> offsets_;
};

/// Collects requests for weights, and then loads them all at once. It holds the file open until it is destroyed.
class WeightLoader {
 public:
  explicit WeightLoader(Archive archive) : archive_(std::move(archive)) {}

  const Archive& archive() const { return archive_; }
  const Metadata& metadata() const { return archive_.metadata; }

  /// Requests a weight, and reads nothing yet. Throws std::out_of_range, with the nearest name, if there is no such
  /// tensor; std::invalid_argument if the shape has another size; and UnsupportedError if there is no such conversion.
  Weight require(std::string_view name, const WeightRequest& request = {});
  /// Works as `require`, but returns nothing if there is no such tensor.
  std::optional<Weight> optional(std::string_view name, const WeightRequest& request = {});

  /// Makes one allocation and fills it in parallel, converting piece by piece. The backend decides the device. If the
  /// options have a stream, the weights are ready for whatever is queued on that stream next.
  Weights load(Backend& backend = host_backend(), const ReadOptions& options = {}) const;

 private:
  Archive archive_;
  std::vector<std::pair<Tensor, Encoding>> slots_;
  std::map<std::pair<std::string, const EncodingSpec*>, size_t> slot_of_;
};

}  // namespace ferry
