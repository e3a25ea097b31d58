// What the encoders share. The pass over a layer's codes finds its scales, and leaves them for the parts that follow.
#pragma once

#include <functional>

#include "io/spill.h"
#include "plan/layout.h"
#include "tensor/runs.h"

namespace ferry::schemes {

// What a part is made from.
class Materials {
 public:
  virtual ~Materials() = default;

  // Only for a part that `reads_values`.
  virtual const RunReader& values() const = 0;
  virtual void put_scales(uint64_t first, std::span<const float> scales) = 0;
  virtual void get_scales(uint64_t first, std::span<float> scales) const = 0;
  // Of the piece that starts at `place`. They are summed in that order, whatever the threads do.
  virtual void note(uint64_t place, const Deviation& deviation) = 0;
};

struct DraftPart {
  std::string_view suffix;  // To the layer's name.
  DType dtype;
  Shape shape;
  // The boxes that `make` gets tile the part in this shape, and come from several threads.
  Shape piece;
  std::function<void(Materials& materials, const Box& box, std::span<std::byte> out)> make;
  bool reads_values = false;
};

// The first part puts the `scale_count` scales, and the others may get them. The result can be written once.
std::vector<OutputTensor> draft_layer(const Tensor& source, Encoding encoding, uint64_t scale_count,
                                      std::vector<DraftPart> parts);

// A part that is known in advance.
DraftPart constant_part(std::string_view suffix, std::span<const float> values);

inline std::span<float> floats_in(std::span<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)};
}

}  // namespace ferry::schemes
