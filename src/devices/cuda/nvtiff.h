#pragma once

#include <memory>
#include <span>
#include <string>

#include "devices/cuda/nvtiff_api.h"
#include "devices/cuda/transfer.h"

namespace ferry::cuda {

// Thrown when nvTIFF is absent, or will not decode a file, so that the CPU has to.
struct NvTiffRefusal {
  std::string reason;
  bool lasting = false;  // If so, any file of the same kind would fare no better.
};

// Decodes TIFFs in memory, one at a time.
class NvTiff {
 public:
  explicit NvTiff(const Transfer& transfer);
  NvTiff(const NvTiff&) = delete;
  NvTiff& operator=(const NvTiff&) = delete;
  ~NvTiff();

  // Queues the decoding of the file's first image to dense rows of `row_bytes`, with its samples interleaved. `file`
  // must stay until `finish`, or until this object is gone.
  void start(std::span<const std::byte> file, std::byte* out, size_t row_bytes, CudaStream stream);
  // Waits for that stream.
  void finish();

 private:
  template <class... Args>
  void call(const Function<Args...>& function, std::type_identity_t<Args>... args) const;

  ContextPtr context_;
  CudaStream stream_ = nullptr;
  nvtiff::Api api_;
  int minor_version_ = 0;
  // They are destroyed from the last to the first.
  std::shared_ptr<nvtiffStream> file_;
  std::shared_ptr<nvtiffDecoder> decoder_;
  std::shared_ptr<nvtiffDecodeParams> params_;
};

}  // namespace ferry::cuda
