// Filling memory: arrays, and an inference engine's weights.
#include "tensorferry/load.h"

#include <algorithm>
#include <mutex>

#include "api/memory.h"
#include "api/select.h"
#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/pages.h"
#include "engine/fill.h"
#include "tensor/pass.h"
#include "tensorferry/weights.h"

namespace ferry {
namespace {

// Tensors at multiples of `alignment`, with nothing written between them.
Layout memory_layout(std::vector<OutputTensor> tensors, uint64_t alignment) {
  Layout layout;
  layout.tensors = std::move(tensors);
  layout.gap_size = [alignment](size_t /*index*/, uint64_t offset) { return padding_for(offset, alignment); };
  return layout;
}

class UploadSink final : public Sink {
 public:
  UploadSink(Backend& backend, Allocation allocation) : backend_(backend), allocation_(std::move(allocation)) {}

  void write(uint64_t offset, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(mutex_);
    backend_.upload(allocation_, offset, bytes);
  }
  void commit() override {}

 private:
  Backend& backend_;
  Allocation allocation_;
  std::mutex mutex_;
};

// Each tensor goes to the address that `memory` gives, or else to the sink.
void fill_memory(const Layout& layout, UploadSink sink, std::function<std::byte*(size_t)> memory,
                 const ReadOptions& options) {
  const uint64_t total = layout.data_size();
  const auto progress = [&](uint64_t done) {
    if (options.on_progress) options.on_progress({done, total});
  };
  const FillResult result = fill(
      layout, sink,
      {.threads = options.threads, .on_progress = progress, .verify = Verify::kIfCheap, .memory = std::move(memory)});
  warn_of_lost_values(layout, result, options.on_warning);
  progress(total);
}

std::optional<Array> map_as(const Tensor& tensor, DType dtype, Shape shape) {
  const std::optional<Location> location = tensor.data()->location();
  if (!location) return std::nullopt;
  if (tensor.nbytes() == 0) return Array::allocate(dtype, std::move(shape));
  if (location->offset % Encoding(dtype).block_bytes() != 0) return std::nullopt;
  const std::shared_ptr<std::byte> bytes = location->source->map(location->offset, tensor.nbytes());
  return bytes ? std::optional(Array(dtype, std::move(shape), bytes.get(), bytes)) : std::nullopt;
}

class HostBackend final : public Backend {
 public:
  Allocation allocate(uint64_t size) override {
    const std::shared_ptr<std::byte> block = allocate_blocks({&size, 1})[0];
    return {block.get(), block, true};
  }

  void upload(const Allocation& allocation, uint64_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, static_cast<std::byte*>(allocation.address) + offset);
  }
};

}  // namespace

std::vector<Array> read_all(std::vector<OutputTensor> tensors, const ReadOptions& options) {
  std::vector<uint64_t> sizes;
  for (const OutputTensor& tensor : tensors) {
    check_conversion(tensor.source, tensor.encoding);
    sizes.push_back(tensor.nbytes());
  }
  const std::vector<std::shared_ptr<std::byte>> blocks = allocate_blocks(sizes);
  std::vector<Array> arrays;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Encoding encoding = tensors[i].encoding;
    Shape shape = tensors[i].source.shape();
    if (encoding.is_quantized() && (shape.empty() || !rows_hold_whole_blocks(shape, encoding)))
      shape = {element_count(shape)};
    if (encoding.is_quantized()) shape.back() = encoding.nbytes(shape.back());
    arrays.emplace_back(encoding.is_quantized() ? DType::kU8 : encoding.dtype(), std::move(shape), blocks[i].get(),
                        blocks[i]);
  }
  fill_memory(
      memory_layout(std::move(tensors), 1), {host_backend(), {}}, [&](size_t i) { return blocks[i].get(); }, options);
  return arrays;
}

Array read(const Tensor& tensor, std::optional<DType> dtype, const ReadOptions& options) {
  return read_all({{tensor, dtype.value_or(tensor.dtype())}}, options)[0];
}

std::vector<std::pair<std::string, Array>> load(const Archive& archive, std::optional<DType> dtype,
                                                const ReadOptions& options) {
  std::vector<OutputTensor> tensors;
  for (const Tensor& tensor : archive.tensors) tensors.push_back({tensor, loaded_dtype(tensor, dtype)});
  warn_of_skipped(archive.skipped, options.on_warning);
  std::vector<Array> arrays = read_all(std::move(tensors), options);
  std::vector<std::pair<std::string, Array>> named;
  for (const Tensor& tensor : archive.tensors) named.emplace_back(tensor.name(), std::move(arrays[named.size()]));
  return named;
}

DType loaded_dtype(const Tensor& tensor, std::optional<DType> dtype) {
  if (dtype) check_whole_file_dtype(*dtype);
  return dtype && whole_file_dtype_applies(*dtype, tensor.encoding()) ? *dtype : tensor.dtype();
}

std::optional<Array> map(const Tensor& tensor) {
  return tensor.encoding().is_quantized() ? std::nullopt : map_as(tensor, tensor.dtype(), tensor.shape());
}

std::optional<Array> map_bytes(const Tensor& tensor) { return map_as(tensor, DType::kU8, {tensor.nbytes()}); }

Backend& host_backend() {
  static HostBackend backend;
  return backend;
}

Weight WeightLoader::require(std::string_view name, const WeightRequest& request) {
  const Tensor& stored = archive_.at(name);
  const Tensor tensor = request.shape ? stored.reshape(*request.shape) : stored;
  const Encoding encoding = request.as.value_or(stored.encoding());
  check_conversion(tensor, encoding);
  const auto [slot, added] = slot_of_.try_emplace({tensor.name(), &encoding.spec()}, slots_.size());
  if (added) slots_.emplace_back(tensor, encoding);
  return {tensor.name(), tensor.shape(),
          encoding,      encoding.nbytes(tensor.size()),
          slot->second,  encoding == tensor.encoding() ? tensor.scale() : 1};
}

std::optional<Weight> WeightLoader::optional(std::string_view name, const WeightRequest& request) {
  return archive_.tensors.find(name) == nullptr ? std::nullopt : std::optional(require(name, request));
}

Weights WeightLoader::load(Backend& backend, const ReadOptions& options) const {
  if (backend.alignment() == 0) throw std::invalid_argument("the backend's alignment is 0");
  std::vector<OutputTensor> tensors;
  for (const auto& [tensor, encoding] : slots_) tensors.push_back({tensor, encoding});
  const Layout layout = memory_layout(std::move(tensors), backend.alignment());
  std::vector<uint64_t> offsets;
  for (const Placed& placed : layout.place()) offsets.push_back(placed.offset);

  const uint64_t size = layout.size();
  const Allocation allocation = backend.allocate(size);
  auto* host = allocation.is_host_memory ? static_cast<std::byte*>(allocation.address) : nullptr;
  fill_memory(
      layout, {backend, allocation}, [&](size_t i) { return host == nullptr ? nullptr : host + offsets[i]; }, options);
  return {allocation, size, std::move(offsets)};
}

}  // namespace ferry
