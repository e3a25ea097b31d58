#pragma once

#include <memory>
#include <span>
#include <string>

#include "devices/cuda/nvtiff_api.h"
#include "devices/cuda/transfer.h"

namespace ferry::cuda {

// This is thrown when nvTIFF is absent, is of an unknown version or rejects a file. The CPU then decodes.
struct NvTiffRefusal {
  std::string reason;
  bool lasting = false;  // Whether nvTIFF would also reject every other file of the same kind.
};

// Decodes TIFFs in memory, one at a time.
class NvTiff {
 public:
  explicit NvTiff(const Transfer& transfer);
  NvTiff(const NvTiff&) = delete;
  NvTiff& operator=(const NvTiff&) = delete;
  ~NvTiff();

  // Queues the decoding of the file's first image into `out`, as rows of `row_bytes` with interleaved samples. `file`
  // must stay valid until `finish` returns or this object is destroyed.
  void start(std::span<const std::byte> file, std::byte* out, size_t row_bytes, CudaStream stream);
  // Waits for the stream that `start` was given.
  void finish();

 private:
  template <class... Args>
  void call(const Function<Args...>& function, std::type_identity_t<Args>... args) const;

  ContextPtr context_;
  CudaStream stream_ = nullptr;
  nvtiff::Api api_;
  int minor_version_ = 0;
  // The order matters: the parameters are destroyed first, then the decoder, and the file last.
  std::shared_ptr<nvtiffStream> file_;
  std::shared_ptr<nvtiffDecoder> decoder_;
  std::shared_ptr<nvtiffDecodeParams> params_;
};

}  // namespace ferry::cuda
