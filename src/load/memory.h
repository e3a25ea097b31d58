// What the calls that read tensors, and write no file, share.
#pragma once

#include "engine/fill.h"
#include "plan/layout.h"
#include "tensorferry/load.h"

namespace ferry {

// Uninitialized blocks of those sizes, each of which is freed by itself.
std::vector<std::shared_ptr<std::byte>> allocate_on(Device device, std::span<const uint64_t> sizes);

// Throws std::invalid_argument for a stream on the CPU.
void check_stream(Device device, const std::optional<CudaStream>& stream);

// Tensors at multiples of `alignment`, with nothing written between them.
Layout memory_layout(std::vector<OutputTensor> tensors, uint64_t alignment = 1);

// Runs the engine for a read. Each tensor goes where `places.memory` or `places.outlet` says, or else to the sink.
FillResult fill_memory(const Layout& layout, FillOptions places, const ReadOptions& options, Sink* sink = nullptr);

// Reads each tensor as it is stored, for its observer alone, and checks its checksum.
using Observed = std::pair<Tensor, std::shared_ptr<Observer>>;
void observe(const std::vector<Observed>& tensors, const ReadOptions& options);

// Makes each tensor at its address on `options.device`, and warns of the values that are lost. For a GPU, it returns
// how each came.
std::vector<std::shared_ptr<const Array::GpuState>> fill_addresses(std::vector<OutputTensor> tensors,
                                                                   std::vector<std::byte*> addresses,
                                                                   const ReadOptions& options);

// An array for each. One of blocks is u8, and its last axis is the bytes of a row.
std::vector<Array> read_all(std::vector<OutputTensor> tensors, const ReadOptions& options);

}  // namespace ferry
