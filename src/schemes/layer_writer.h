// The code with which the NF4 and FP8 encoders both write a layer as several output tensors, its "parts". The pass that
// encodes the codes also finds the scales, and saves them for the later parts, so that the source is read only once.
#pragma once

#include <functional>

#include "io/spill.h"
#include "plan/layout.h"
#include "tensor/runs.h"

namespace ferry::schemes {

// What `PartSpec::make` can use: the source's values, and the scales that the layer's parts share.
struct PartInputs {
  std::unique_ptr<RunReader> values;  // Set only for a part that has `reads_values`.
  std::shared_ptr<Spill> spill;
  // Records the quantization error of one piece. `place` is a sort key, such as the index of the piece's first scale.
  // The errors are summed in that order, so the total does not depend on the threads.
  std::function<void(uint64_t place, const Deviation& deviation)> add_deviation;

  void put_scales(uint64_t first, std::span<const float> scales) const {
    spill->write(first * sizeof(float), std::as_bytes(scales));
  }
  void get_scales(uint64_t first, std::span<float> scales) const {
    spill->read(first * sizeof(float), std::as_writable_bytes(scales));
  }
};

struct PartSpec {
  std::string_view suffix;  // Appended to the weight's name.
  DType dtype;
  Shape shape;
  // `make` is called, from several threads, for the boxes of this shape that tile the part.
  Shape piece;
  std::function<void(const PartInputs& inputs, const Box& box, std::span<std::byte> out)> make;
  bool reads_values = false;
};

// Returns an output tensor for each part. The first part's `make` must save all `scale_count` scales with `put_scales`,
// and the other parts may read them with `get_scales`. The tensors can be written only once.
std::vector<OutputTensor> layer_outputs(const Tensor& source, Encoding encoding, uint64_t scale_count,
                                        std::vector<PartSpec> parts);

// Returns a part that holds fixed f32 values, which must outlive it.
PartSpec constant_part(std::string_view suffix, std::span<const float> values);

inline std::span<float> floats_in(std::span<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)};
}

}  // namespace ferry::schemes
