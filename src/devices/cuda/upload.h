#pragma once

#include <memory>
#include <string>
#include <vector>

#include "devices/cuda/transfer.h"
#include "plan/layout.h"
#include "plan/outlet.h"

namespace ferry::cuda {

// Tensors on their way to a GPU's memory: the engine makes `tensors()`, and hands them to outlets from here.
class Upload {
 public:
  // Each tensor goes to its address, which is a multiple of 16.
  Upload(Transfer& transfer, std::vector<OutputTensor> tensors, std::vector<std::byte*> addresses);

  // Lets the blocks of that tensor travel as they are stored. It must be one that the GPU decodes.
  void decode_on_gpu(size_t tensor);
  // What the host has to make of each.
  const std::vector<OutputTensor>& tensors() const { return tensors_; }

  std::unique_ptr<Outlet> make_outlet() const;
  // How many values of each overflowed on the GPU. It waits for the stream if any could.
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
