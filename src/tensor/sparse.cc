#include "tensor/sparse.h"

#include "base/bytes.h"
#include "tensor/data.h"

namespace ferry {
namespace {

class SparseReader : public TensorReader {
 public:
  SparseReader(std::vector<SparseEntry> entries, float fill) : entries_(std::move(entries)), fill_(fill) {}

  void read(const Box& box, std::span<std::byte> out) override {
    for (size_t at = 0; at < out.size(); at += sizeof(float)) store(&out[at], fill_);
    for (const SparseEntry& entry : entries_) {
      // An index before the box wraps round, and so lies outside it too.
      const uint64_t row = entry.row - box.start[0];
      const uint64_t column = entry.column - box.start[1];
      if (row < box.shape[0] && column < box.shape[1])
        store(&out[(row * box.shape[1] + column) * sizeof(float)], entry.value);
    }
  }

 private:
  std::vector<SparseEntry> entries_;
  float fill_;
};

}  // namespace

Tensor sparse(const Shape& shape, std::vector<SparseEntry> entries, float fill) {
  const auto open = [entries = std::move(entries), fill](const ReadContext& /*context*/) {
    return std::make_unique<SparseReader>(entries, fill);
  };
  return {"sparse", computed_data(shape, DType::kF32, open)};
}

}  // namespace ferry
