#pragma once

#include <memory>
#include <string>
#include <vector>

#include "devices/cuda/transfer.h"
#include "plan/layout.h"
#include "plan/outlet.h"

namespace ferry::cuda {

// Uploads tensors to GPU memory. The engine produces `tensors()`, and writes them to the outlets from `make_outlet`.
class Upload {
 public:
  // Each tensor goes to its address, which is a multiple of 16.
  Upload(Transfer& transfer, std::vector<OutputTensor> tensors, std::vector<std::byte*> addresses);

  // Uploads a tensor's blocks as they are stored, and decodes them on the GPU. `why_not_decode` must have allowed it.
  void decode_on_gpu(size_t tensor);
  // Returns the tensors in the encodings that the host must produce.
  const std::vector<OutputTensor>& tensors() const { return tensors_; }

  std::unique_ptr<Outlet> make_outlet() const;
  // Returns how many values of each tensor overflowed on the GPU. Waits for the stream if any value could overflow.
  std::vector<Counter> overflows();

 private:
  class TensorOutlet;

  Transfer& transfer_;
  std::vector<OutputTensor> tensors_;
  std::vector<std::byte*> addresses_;
  std::vector<std::optional<DType>> decoded_to_;
  std::optional<Counters> counters_;
};

}  // namespace ferry::cuda
