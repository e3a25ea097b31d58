// Reads, quantizes and dequantizes into the caller's buffers.
#include <fmt/core.h>
#include <tensorferry/error.h>
#include <tensorferry/quantize.h>
#include <tensorferry/text.h>
#include <tensorferry/weights.h>

#include <algorithm>

#include "callbacks.h"
#include "encodings.h"
#include "tensor.h"

namespace ferry::c {
namespace {

// Gives the weight loader the caller's buffer as its allocation, so that all threads write straight to it.
class BufferBackend final : public Backend {
 public:
  BufferBackend(void* buffer, Device device) : buffer_(buffer), device_(device) {}

  Allocation allocate(uint64_t /*size*/) override {
    return {.address = buffer_, .is_host_memory = device_.is_cpu(), .device = device_};
  }
  void upload(const Allocation& /*allocation*/, uint64_t /*offset*/, std::span<const std::byte> /*bytes*/) override {
    throw std::logic_error("the caller's buffer takes no upload");
  }

 private:
  void* buffer_;
  Device device_;
};

void check_size(uint64_t size, uint64_t needed, std::string_view argument) {
  if (size != needed) refuse(argument, fmt::format("is {}, but must be {}", size, needed));
}

// Whether a read is so small, such as one row, that starting the engine would take longer than the read itself, and
// needs nothing that only the engine gives.
bool is_quick(const Tensor& tensor, const ReadOptions& options) {
  constexpr uint64_t kMostValues = 1 << 16;
  return tensor.size() <= kMostValues && options.device.is_cpu() && !options.stream && options.verify &&
         !options.on_warning && !options.on_progress;
}

void read_into(const Tensor& tensor, Encoding as, std::span<std::byte> buffer, std::string_view size_argument,
               const ReadOptions& options) {
  if (is_quick(tensor, options)) {
    tensor.read(as, buffer);
    return;
  }
  Archive archive;
  archive.tensors.add(tensor);
  WeightLoader loader(std::move(archive));
  check_size(buffer.size(), loader.require(tensor.name(), {.as = as}).nbytes, size_argument);
  BufferBackend backend(buffer.data(), options.device);
  loader.load(backend, options);
}

// Two kinds of encoding are spelled as a dtype is. A checkpoint's scheme "fp8" is not parsed, so that asking for its
// stored bytes is refused. The "f32" or "bf16" of a tensor with a scale is parsed, so that the scale is applied.
Encoding encoding_to_read(const Tensor& tensor, const char* name) {
  if (name == nullptr || (name == tensor.encoding().name() && tensor.scale() == 1)) return tensor.encoding();
  const Encoding as = encoding_from(name, "encoding");
  if (as.is_quantized() && as != tensor.encoding()) {
    refuse("encoding", fmt::format("is {}, but the tensor is stored as {}; read it as a dtype, and use ferry_quantize",
                                   as.name(), tensor.encoding().name()));
  }
  return as;
}

Encoding block_type_from(const char* name) {
  const Encoding encoding = encoding_from(name, "encoding");
  if (!encoding.is_quantized())
    refuse("encoding", fmt::format("is the dtype {}, and not a block type such as q4_k", encoding.name()));
  return encoding;
}

Tensor matrix_from(DType dtype, const void* values, uint64_t rows, uint64_t columns) {
  if (columns != 0 && rows > UINT64_MAX / columns) refuse("rows", "is too large");
  return Tensor::from_bytes("values", dtype, {rows, columns},
                            bytes_of(values, nbytes_of(dtype, rows * columns), "values"));
}

}  // namespace
}  // namespace ferry::c

using namespace ferry::c;

ferry_status ferry_tensor_read(const ferry_tensor* tensor, const char* encoding, void* buffer, uint64_t size,
                               const ferry_read_options* options, ferry_error** error) {
  return guarded(error, [&] {
    const ferry::Tensor& whole = checked(tensor, "tensor").tensor;
    read_into(whole, encoding_to_read(whole, encoding), buffer_of(buffer, size, "buffer"), "size",
              read_options_from(options));
  });
}

ferry_status ferry_tensor_read_box(const ferry_tensor* tensor, const ferry_range* ranges, uint64_t rank,
                                   const char* encoding, void* buffer, uint64_t size, const ferry_read_options* options,
                                   ferry_error** error) {
  return guarded(error, [&] {
    const ferry::Tensor& whole = checked(tensor, "tensor").tensor;
    const ferry::Encoding as = encoding_to_read(whole, encoding);
    const ferry::Tensor box = whole.slice(ranges_from(ranges, rank, "ranges"));
    if (as == whole.encoding() && box.encoding() != as) {
      throw std::invalid_argument(fmt::format(
          "this box of tensor \"{}\" cannot stay in {}, because of its blocks or its scale; read it as a dtype",
          ferry::printable(whole.name()), as.name()));
    }
    read_into(box, as, buffer_of(buffer, size, "buffer"), "size", read_options_from(options));
  });
}

ferry_status ferry_quantize(const char* dtype, const void* values, uint64_t rows, uint64_t columns,
                            const float* importance, const char* encoding, void* blocks, uint64_t blocks_size,
                            const ferry_read_options* options, ferry_error** error) {
  return guarded(error, [&] {
    const ferry::Encoding as = block_type_from(encoding);
    const ferry::Tensor matrix = matrix_from(dtype_from(dtype, "dtype"), values, rows, columns);
    const std::span<std::byte> buffer = buffer_of(blocks, blocks_size, "blocks");
    const ferry::ReadOptions how = read_options_from(options);
    if (!how.device.is_cpu()) refuse("options", "names a GPU, but blocks are made in the CPU's memory");
    if (importance == nullptr) {
      ferry::quantize(matrix.slice({{0, 0}}), as);  // With no rows, this only refuses what cannot be quantized.
      return read_into(matrix, as, buffer, "blocks_size", how);
    }
    check_size(blocks_size, nbytes_of(as, matrix.size()), "blocks_size");
    const ferry::Tensor weights = ferry::Tensor::from_bytes("importance", ferry::DType::kF32, {columns},
                                                            std::as_bytes(items_of(importance, columns, "importance")));
    std::ranges::copy(ferry::quantize(matrix, as, weights, how).bytes(), buffer.begin());
  });
}

ferry_status ferry_dequantize(const char* encoding, const void* blocks, uint64_t blocks_size, uint64_t count,
                              const char* dtype, void* values, uint64_t values_size, const ferry_read_options* options,
                              ferry_error** error) {
  return guarded(error, [&] {
    const ferry::Encoding from = block_type_from(encoding);
    check_size(blocks_size, nbytes_of(from, count), "blocks_size");
    read_into(ferry::Tensor::from_bytes("blocks", from, {count}, bytes_of(blocks, blocks_size, "blocks")),
              dtype_from(dtype, "dtype"), buffer_of(values, values_size, "values"), "values_size",
              read_options_from(options));
  });
}
