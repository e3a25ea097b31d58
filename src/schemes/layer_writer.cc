#include "schemes/layer_writer.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace ferry::schemes {
namespace {

// The state that the parts of one layer share while they are written.
class LayerState {
 public:
  LayerState(Tensor source, uint64_t scale_count, size_t parts)
      : source_(std::move(source)), scale_count_(scale_count), unopened_(parts) {}

  const Tensor& source() const { return source_; }
  void read_from(Tensor source) { source_ = std::move(source); }

  // Each part's reader calls this once. The scales are kept from when the first part opens until the last one closes.
  std::shared_ptr<Spill> borrow_scales() {
    const std::lock_guard lock(mutex_);
    if (!scales_) scales_ = std::make_shared<Spill>(scale_count_ * sizeof(float));
    return --unopened_ == 0 ? std::move(scales_) : scales_;
  }

  void add_deviation(uint64_t place, const Deviation& deviation) {
    const std::lock_guard lock(mutex_);
    deviations_[place] += deviation;
  }

  Deviation deviation() const {
    Deviation total;
    for (const auto& [place, deviation] : deviations_) total += deviation;
    return total;
  }

 private:
  Tensor source_;
  uint64_t scale_count_;
  std::mutex mutex_;
  size_t unopened_;
  std::shared_ptr<Spill> scales_;
  std::map<uint64_t, Deviation> deviations_;
};

class PartReader final : public TensorReader {
 public:
  PartReader(LayerState& state, const PartSpec& part, const ReadContext& context)
      : part_(part), inputs_{{}, state.borrow_scales(), std::bind_front(&LayerState::add_deviation, &state)} {
    if (part.reads_values) inputs_.values = std::make_unique<RunReader>(state.source(), context);
  }

  void read(const Box& box, std::span<std::byte> out) override { part_.make(inputs_, box, out); }
  void verify(const Poll& poll) override {
    if (inputs_.values) inputs_.values->verify(poll);
  }

 private:
  const PartSpec& part_;
  PartInputs inputs_;
};

class PartData final : public TensorData {
 public:
  PartData(std::shared_ptr<LayerState> state, PartSpec part)
      : TensorData(part.shape, part.dtype), state_(std::move(state)), part_(std::move(part)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    return std::make_unique<PartReader>(*state_, part_, context);
  }
  Shape piece_shape(const Shape& within, uint64_t /*max_values*/) const override {
    Shape piece = part_.piece;
    for (size_t axis = 0; axis < piece.size(); ++axis) piece[axis] = std::min(piece[axis], within[axis]);
    return piece;
  }
  bool fixed_pieces() const override { return true; }

 private:
  std::shared_ptr<LayerState> state_;
  PartSpec part_;
};

}  // namespace

std::vector<OutputTensor> layer_outputs(const Tensor& source, Encoding encoding, uint64_t scale_count,
                                        std::vector<PartSpec> parts) {
  const auto state = std::make_shared<LayerState>(source, scale_count, parts.size());
  const auto whole = std::make_shared<const MultipartTensor>(
      MultipartTensor{source, encoding, std::bind_front(&LayerState::deviation, state),
                      std::bind_front(&LayerState::read_from, state)});
  std::vector<OutputTensor> outputs;
  for (PartSpec& part : parts) {
    std::string name = source.name() + std::string(part.suffix);
    const Tensor tensor(std::move(name), std::make_shared<PartData>(state, std::move(part)));
    outputs.push_back(
        {.source = tensor, .encoding = tensor.encoding(), .part_of = whole, .is_dependent = !outputs.empty()});
  }
  return outputs;
}

PartSpec constant_part(std::string_view suffix, std::span<const float> values) {
  return {suffix,
          DType::kF32,
          {values.size()},
          {values.size()},
          [values](const PartInputs& /*inputs*/, const Box& /*box*/, std::span<std::byte> out) {
            std::ranges::copy(std::as_bytes(values), out.begin());
          }};
}

}  // namespace ferry::schemes
