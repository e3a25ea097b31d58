#include "models/lora/expert_layout.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/rearranged.h"
#include "tensor/runs.h"
#include "tensor/transposed.h"
#include "tensor/views.h"

namespace ferry::lora {
namespace {

std::vector<const Tensor*> stored_matrices(const BaseNames& base, const std::string& module, Projection projection) {
  const std::string_view name = kProjectionNames[projection];
  for (const std::string_view ending : {"", ".weight"}) {
    if (const Tensor* stack = base.find(fmt::format("{}.{}{}", module, name, ending))) return {stack};
  }
  // Granite's dense MLP has the form of a single expert.
  if (module.ends_with(".shared_mlp") && (projection == kGateUp || projection == kDown)) {
    const Tensor* matrix =
        base.find(fmt::format("{}.{}_linear.weight", module, projection == kDown ? "output" : "input"));
    if (matrix != nullptr) return {matrix};
  }
  std::vector<const Tensor*> matrices;
  while (const Tensor* matrix = base.find(fmt::format("{}.{}.{}.weight", module, matrices.size(), name)))
    matrices.push_back(matrix);
  return matrices;
}

Tensor zeros_like(const Tensor& tensor) {
  const auto fill = [](const Box& /*box*/, std::span<const std::byte> /*in*/, std::span<std::byte> out) {
    std::ranges::fill(out, std::byte{0});
  };
  return {tensor.name(), derived_view(plain_elements(tensor.data()), DType::kF32, fill)};
}

}  // namespace

std::optional<ExpertLayout> ExpertLayout::find(const BaseNames& base, const std::string& module, bool interleaves) {
  ExpertLayout layout;
  layout.interleaves_ = interleaves;
  for (const Projection projection : {kGateUp, kGate, kUp, kDown})
    layout.stored_[projection] = stored_matrices(base, module, projection);
  if (layout.stored_[kDown].empty() || layout.stored_[kGateUp].empty() == layout.stored_[kUp].empty()) return {};
  return layout.find_sizes() ? std::optional(layout) : std::nullopt;
}

// Takes the sizes from the down projection, and returns whether all tensors agree with them.
bool ExpertLayout::find_sizes() {
  const Shape& down = stored_[kDown][0]->shape();
  if (down.size() < 2 || stored_[kDown][0]->size() == 0) return false;
  count_ = is_stacked(kDown) ? down[0] : stored_[kDown].size();
  if (count_ > kLargestStack) return false;
  // A fused stack is twice as large along the intermediate axis, which shows the orientation even of square matrices.
  is_transposed_ = is_stacked(kDown) && !stored_[kGateUp].empty() &&
                   stored_[kGateUp][0]->shape() == Shape{count_, down[2], 2 * down[1]};
  hidden_size_ = down[down.size() - (is_transposed_ ? 1 : 2)];
  intermediate_size_ = down[down.size() - (is_transposed_ ? 2 : 1)];
  return std::ranges::all_of(std::array{kGateUp, kGate, kUp, kDown}, [&](Projection projection) {
    const std::vector<const Tensor*>& tensors = stored_[projection];
    if (tensors.empty()) return true;
    Shape shape = shape_of(projection);
    if (is_transposed_) std::ranges::reverse(shape);
    if (is_stacked(kDown)) shape.insert(shape.begin(), count_);
    return tensors.size() == stored_[kDown].size() &&
           std::ranges::all_of(tensors, [&](const Tensor* tensor) { return tensor->shape() == shape; });
  });
}

Shape ExpertLayout::shape_of(Projection projection) const {
  if (projection == kDown) return {hidden_size_, intermediate_size_};
  if (projection != kUp && !has_gate()) return {};
  return {(projection == kGateUp ? 2 : 1) * intermediate_size_, hidden_size_};
}

Tensor ExpertLayout::half_of(const Tensor& fused, size_t axis, Projection half) const {
  const uint64_t index = half == kUp ? 1 : 0;
  std::vector<Range> ranges(axis, {0, fused.shape()[0]});
  ranges.push_back(interleaves_ ? Range{index, intermediate_size_, 2}
                                : Range{index * intermediate_size_, intermediate_size_});
  return fused.slice(ranges);
}

Tensor ExpertLayout::fuse(const Tensor& gate, const Tensor& up, size_t axis) const {
  const Tensor both = concatenated({gate, up}, axis);
  return interleaves_ ? regrouped(both, axis, 2, intermediate_size_) : both;
}

void ExpertLayout::add(Changes& changes, Projection projection, uint64_t expert, const Factors& factors) const {
  const auto& [a, b, scale] = factors;
  if (!stored_[projection].empty()) return add_to_stored(changes, projection, expert, factors);
  if (projection == kGateUp) {
    for (const Projection half : {kGate, kUp}) add_to_stored(changes, half, expert, {a, half_of(b, 0, half), scale});
    return;
  }
  // An update of one half of a fused matrix adds zeros to the other half.
  const Tensor zeros = zeros_like(b);
  add_to_stored(changes, kGateUp, expert, {a, projection == kGate ? fuse(b, zeros, 0) : fuse(zeros, b, 0), scale});
}

void ExpertLayout::add_to_stored(Changes& changes, Projection projection, uint64_t expert, Factors factors) const {
  if (is_transposed_) factors = {transposed(factors.b), transposed(factors.a), factors.scale};
  const bool stacked = is_stacked(projection);
  changes[stored_[projection][stacked ? 0 : expert]->name()].products[stacked ? expert : 0].push_back(
      std::move(factors));
}

void ExpertLayout::replace(Changes& changes, TrainedStacks stacks) const {
  auto& [fused, gate, up, down] = stacks;
  if (fused && stored_[kGateUp].empty()) {
    gate = half_of(*fused, 1, kGate);
    up = half_of(*fused, 1, kUp);
  } else if (!stored_[kGateUp].empty() && (gate || up)) {
    if (!gate || !up) fail<FormatError>("the adapter replaces only half of {}", quote(stored_[kGateUp][0]->name()));
    fused = fuse(*gate, *up, 1);
  }
  for (const Projection projection : {kGateUp, kGate, kUp, kDown}) {
    const std::optional<Tensor>& stack = stacks[projection];
    for (uint64_t i = 0; stack && i < stored_[projection].size(); ++i) {
      const Tensor& old = *stored_[projection][i];
      changes[old.name()].replacement = !is_stacked(projection) ? stack->slice({{i, 1}}).reshape(old.shape())
                                        : is_transposed_        ? transposed(*stack)
                                                                : *stack;
    }
  }
}

}  // namespace ferry::lora
