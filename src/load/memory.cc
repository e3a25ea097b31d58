#include "load/memory.h"

#include "base/arithmetic.h"
#include "base/pages.h"
#include "devices/cuda/blocks.h"
#include "devices/cuda/upload.h"
#include "engine/losses.h"
#include "load/gpu_state.h"
#include "tensor/pass.h"

namespace ferry {
namespace {

using GpuStates = std::vector<std::shared_ptr<const Array::GpuState>>;

GpuStates fill_gpu(std::vector<OutputTensor> tensors, std::vector<std::byte*> addresses, ReadOptions options) {
  const std::shared_ptr<cuda::Gpu> gpu = cuda::Gpu::get(options.device.index);
  cuda::Transfer transfer(gpu, options.stream);
  cuda::Upload upload(transfer, tensors, std::move(addresses));
  std::vector<Array::GpuState> states(tensors.size(), {gpu->context()});
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Encoding stored = tensors[i].source.encoding();
    if (!stored.is_quantized() || tensors[i].encoding.is_quantized()) continue;
    states[i].fallback_reason = options.gpu_decode
                                    ? cuda::why_not_decode(gpu, stored, tensors[i].encoding, options.on_warning)
                                    : "gpu_decode is off";
    if (!states[i].fallback_reason.empty()) continue;
    states[i].decoder = Decoder::kCuda;
    upload.decode_on_gpu(i);
  }

  options.threads = transfer.worker_limit(options.threads);
  FillResult result =
      fill_memory(memory_layout(upload.tensors()), {.outlet = [&] { return upload.make_outlet(); }}, options);
  const std::vector<cuda::Counter> overflows = upload.overflows();
  for (size_t i = 0; i < tensors.size(); ++i) result.tensors[i].overflows += overflows[i];
  warn_of_lost_values(memory_layout(std::move(tensors)), result, options.on_warning);

  const cuda::Event ready = transfer.finish();
  GpuStates shared;
  for (Array::GpuState& state : states) {
    state.ready = ready;
    shared.push_back(std::make_shared<const Array::GpuState>(std::move(state)));
  }
  return shared;
}

}  // namespace

std::vector<std::shared_ptr<std::byte>> allocate_on(Device device, std::span<const uint64_t> sizes) {
  if (device.is_cpu()) return allocate_blocks(sizes);
  const cuda::ContextPtr context = cuda::Gpu::get(device.index)->context();
  std::vector<std::shared_ptr<std::byte>> blocks;
  blocks.reserve(sizes.size());
  for (const uint64_t size : sizes) blocks.push_back(context->allocate(size));
  return blocks;
}

void check_stream(Device device, const std::optional<CudaStream>& stream) {
  if (stream && device.is_cpu())
    throw std::invalid_argument("a stream is for a CUDA device, and this read is to the CPU");
}

Layout memory_layout(std::vector<OutputTensor> tensors, uint64_t alignment) {
  Layout layout;
  layout.tensors = std::move(tensors);
  layout.gap_size = [alignment](size_t /*index*/, uint64_t offset) { return padding_for(offset, alignment); };
  return layout;
}

FillResult fill_memory(const Layout& layout, FillOptions places, const ReadOptions& options, Sink* sink) {
  const uint64_t total = layout.data_size();
  places.threads = options.threads;
  places.verify = options.verify;
  places.on_progress = [&](uint64_t done) {
    if (options.on_progress) options.on_progress({done, total});
  };
  DiscardingSink none;
  FillResult result = fill(layout, sink != nullptr ? *sink : none, places);
  places.on_progress(total);
  return result;
}

void observe(const std::vector<Observed>& tensors, const ReadOptions& options) {
  Layout layout = memory_layout({});
  layout.tensors.reserve(tensors.size());
  for (const auto& [tensor, observer] : tensors) {
    const Encoding stored = tensor.data()->encoding();
    layout.tensors.push_back({tensor, stored, {.observer = observer}});
  }
  warn_of_lost_values(layout, fill_memory(layout, {}, options), options.on_warning);
}

GpuStates fill_addresses(std::vector<OutputTensor> tensors, std::vector<std::byte*> addresses,
                         const ReadOptions& options) {
  if (!options.device.is_cpu()) return fill_gpu(std::move(tensors), std::move(addresses), options);
  check_stream(options.device, options.stream);
  const Layout layout = memory_layout(std::move(tensors));
  warn_of_lost_values(layout, fill_memory(layout, {.memory = [&](size_t i) { return addresses[i]; }}, options),
                      options.on_warning);
  return {};
}

std::vector<Array> read_all(std::vector<OutputTensor> tensors, const ReadOptions& options) {
  std::vector<uint64_t> sizes;
  for (const OutputTensor& tensor : tensors) {
    check_conversion(tensor.source, tensor.encoding);
    sizes.push_back(tensor.nbytes());
  }
  const std::vector<std::shared_ptr<std::byte>> blocks = allocate_on(options.device, sizes);
  std::vector<Array> arrays;
  std::vector<std::byte*> addresses;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Encoding encoding = tensors[i].encoding;
    Shape shape = tensors[i].source.shape();
    if (encoding.is_quantized() && (shape.empty() || !rows_hold_whole_blocks(shape, encoding)))
      shape = {element_count(shape)};
    if (encoding.is_quantized()) shape.back() = encoding.nbytes(shape.back());
    arrays.emplace_back(encoding.is_quantized() ? DType::kU8 : encoding.dtype(), std::move(shape), blocks[i].get(),
                        blocks[i], options.device);
    addresses.push_back(blocks[i].get());
  }
  const GpuStates states = fill_addresses(std::move(tensors), std::move(addresses), options);
  for (size_t i = 0; i < states.size(); ++i) arrays[i] = arrays[i].with(states[i]);
  return arrays;
}

}  // namespace ferry
