/// Where an array lives. The CUDA driver is loaded on first use, so the same build runs with or without a driver.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

struct CUstream_st;

namespace ferry {

struct Device {
  enum class Kind : uint8_t { kCpu, kCuda };

  Kind kind = Kind::kCpu;
  int index = 0;

  static constexpr Device cuda(int index = 0) { return {Kind::kCuda, index}; }
  /// Takes "cpu", "cuda" (the first GPU) and "cuda:1". Throws DeviceError.
  static Device parse(std::string_view name);

  bool is_cpu() const { return kind == Kind::kCpu; }
  /// Returns a name such as "cpu" or "cuda:0".
  std::string name() const;

  bool operator==(const Device&) const = default;
};

/// A cudaStream_t or a CUstream, of the device's primary context. Null is the legacy default stream.
using CudaStream = CUstream_st*;

/// What turned a file's bytes into an array's values.
enum class Decoder : uint8_t {
  kCpu,
  kCuda,    ///< Our kernels, from quantized blocks.
  kNvTiff,  ///< NVIDIA's nvTIFF.
};

/// Returns the number of GPUs, or 0 if there is no driver.
int cuda_device_count();

/// Throws a DeviceError that says why, if the device cannot be used.
void check_device(Device device);

/// Frees what is kept from one read to the next: pinned buffers, working memory on the GPU, nvTIFF's decoder, and the
/// kernels. Arrays stay valid. The same cleanup runs when the process exits.
void release_device_caches();

}  // namespace ferry
