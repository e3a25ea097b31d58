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
  /// Frees the memory when its last copy goes.
  std::shared_ptr<void> owner = {};
  /// If so, the loader writes straight to `address`, and never calls `upload`.
  bool is_host_memory = false;
  /// If it is CUDA's, the loader fills it as `ferry::load` would, and never calls `upload`. Both `address` and the
  /// backend's alignment must then be multiples of 16.
  Device device = {};
};

/// Where weights go: a GPU, or a runtime's own buffers.
class Backend {
 public:
  virtual ~Backend() = default;

  /// What each weight's offset is a multiple of.
  virtual uint64_t alignment() const { return 64; }
  /// Called once for each load. Throws if there is no room.
  virtual Allocation allocate(uint64_t size) = 0;
  /// Copies a piece of at most a few MiB, whose bytes are valid only during the call. Calls come from several threads
  /// and in any order, but one at a time.
  virtual void upload(const Allocation& allocation, uint64_t offset, std::span<const std::byte> bytes) = 0;
};

/// Ordinary memory, in huge pages where the system gives them.
Backend& host_backend();

/// The memory of a GPU, at multiples of 256 bytes. Throws DeviceError if there is no such GPU.
std::unique_ptr<Backend> cuda_backend(int device = 0);

struct WeightRequest {
  /// The encoding to convert to, such as f32 or f16. By default as stored, with quantized blocks untouched; a weight
  /// that is stored in several parts becomes f32.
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
  /// Its place among the loader's requests. Requests for the same bytes share one.
  size_t slot;
  /// What the values in memory are still to be multiplied by. Only stored blocks of an SBS file have another than 1.
  float scale = 1;
};

/// Loaded weights. They need neither the loader nor the file.
class Weights {
 public:
  const Allocation& allocation() const { return allocation_; }
  uint64_t size() const { return size_; }
  uint64_t offset(const Weight& weight) const { return offsets_.at(weight.slot); }
  /// An address on the backend.
  void* data(const Weight& weight) const { return static_cast<std::byte*>(allocation_.address) + offset(weight); }

 private:
  friend class WeightLoader;
  Weights(Allocation allocation, uint64_t size, std::vector<uint64_t> offsets)
      : allocation_(std::move(allocation)), size_(size), offsets_(std::move(offsets)) {}

  Allocation allocation_;
  uint64_t size_;
  std::vector<uint64_t> offsets_;
};

/// Holds the file open until it is destroyed.
class WeightLoader {
 public:
  explicit WeightLoader(Archive archive) : archive_(std::move(archive)) {}

  const Archive& archive() const { return archive_; }
  const Metadata& metadata() const { return archive_.metadata; }

  /// Reads nothing. Throws std::out_of_range, with the nearest name, if there is no such tensor; std::invalid_argument
  /// if the shape has another size; and UnsupportedError if there is no such conversion.
  Weight require(std::string_view name, const WeightRequest& request = {});
  /// The same, but empty if there is no such tensor.
  std::optional<Weight> optional(std::string_view name, const WeightRequest& request = {});

  /// Makes one allocation and fills it in parallel, converting piece by piece. The backend decides the device. With a
  /// stream, the weights are ready for whatever is queued on it next.
  Weights load(Backend& backend = host_backend(), const ReadOptions& options = {}) const;

 private:
  Archive archive_;
  std::vector<std::pair<Tensor, Encoding>> slots_;
  std::map<std::pair<std::string, const EncodingSpec*>, size_t> slot_of_;
};

}  // namespace ferry
