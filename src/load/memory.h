// Runs the engine for the calls that read tensors into memory and write no file.
#pragma once

#include "engine/fill.h"
#include "plan/layout.h"
#include "tensorferry/load.h"

namespace ferry {

// Returns an uninitialized block of memory for each of `sizes`. Each block can be freed without the others.
std::vector<std::shared_ptr<std::byte>> allocate_on(Device device, std::span<const uint64_t> sizes);

// Throws std::invalid_argument if a CUDA stream is given and `device` is the CPU.
void check_stream(Device device, const std::optional<CudaStream>& stream);

// Places the tensors at multiples of `alignment`, and writes nothing between them.
Layout memory_layout(std::vector<OutputTensor> tensors, uint64_t alignment = 1);

// Runs the engine for a read. Each tensor goes where `places.memory` or `places.outlet` says, or else to the sink.
FillResult fill_memory(const Layout& layout, FillOptions places, const ReadOptions& options, Sink* sink = nullptr);

// `observe` reads each tensor in its stored encoding, shows the pieces to the tensor's observer, and verifies the
// checksum. It writes no output.
using Observed = std::pair<Tensor, std::shared_ptr<Observer>>;
void observe(const std::vector<Observed>& tensors, const ReadOptions& options);

// Reads each tensor to its address on `options.device`, and warns about values that a cast lost. For a GPU, returns
// each tensor's GpuState. For the CPU, returns an empty list.
std::vector<std::shared_ptr<const Array::GpuState>> fill_addresses(std::vector<OutputTensor> tensors,
                                                                   std::vector<std::byte*> addresses,
                                                                   const ReadOptions& options);

// Reads each tensor into a new array. The array for a quantized encoding is u8, and its last axis is a row's bytes.
std::vector<Array> read_all(std::vector<OutputTensor> tensors, const ReadOptions& options);

}  // namespace ferry
