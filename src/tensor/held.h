// A view of floats that are computed all at once, and that its readers hold in memory.
#pragma once

#include <algorithm>
#include <vector>

#include "tensor/data.h"
#include "tensor/views.h"

namespace ferry {

using HeldFloats = std::shared_ptr<const std::vector<float>>;

class HeldReader final : public TensorReader {
 public:
  HeldReader(HeldFloats values, uint64_t first) : values_(std::move(values)), first_(first) {}

  void read(const Box& box, std::span<std::byte> out) override {
    std::ranges::copy(std::as_bytes(std::span(*values_).subspan(first_ + box.start[0], box.shape[0])), out.begin());
  }

 private:
  HeldFloats values_;
  uint64_t first_;
};

// Returns an f32 tensor of the values from the index `first` on. Each reader calls `values` once, as it is opened.
inline TensorDataPtr held_view(const Shape& shape, uint64_t first,
                               std::function<HeldFloats(const ReadContext& context)> values) {
  auto open = [first, values = std::move(values)](const ReadContext& context) {
    return std::make_unique<HeldReader>(values(context), first);
  };
  return reshape_view(computed_data({element_count(shape)}, DType::kF32, std::move(open)), shape);
}

}  // namespace ferry
