// The ways in which a checkpoint stores the experts of one layer. An adapter was trained on one of those layouts, and
// its base may have been saved in another.
#pragma once

#include <array>

#include "models/lora/changes.h"

namespace ferry::lora {

// The linear layers of an expert, in the order in which a module defines them. kGateUp is the gate and up projections
// fused into one matrix.
enum Projection : uint8_t { kGateUp, kGate, kUp, kDown, kProjections };
inline constexpr std::string_view kProjectionNames[kProjections] = {"gate_up_proj", "gate_proj", "up_proj",
                                                                    "down_proj"};

// Trained copies of all experts' matrices, each as [experts, out, in].
using TrainedStacks = std::array<std::optional<Tensor>, kProjections>;

// The methods take and give each matrix as [out, in], however the base stores it.
class ExpertLayout {
 public:
  // Returns nothing if the base has no experts in `module`, or if their shapes do not fit each other. `interleaves`
  // tells whether a fused matrix alternates between gate and up rows, and does not have all gate rows first.
  static std::optional<ExpertLayout> find(const BaseNames& base, const std::string& module, bool interleaves);

  uint64_t count() const { return count_; }
  bool has_gate() const { return !stored_[kGateUp].empty() || !stored_[kGate].empty(); }
  // Returns the shape of one expert's matrix, or an empty shape if the experts have no such projection.
  Shape shape_of(Projection projection) const;

  // Adds an update of one expert's matrix to the changes of the tensors that hold it. The caller checks the shapes.
  void add(Changes& changes, Projection projection, uint64_t expert, const Factors& factors) const;
  // Likewise for replacements. Throws FormatError if only half of a fused matrix is given.
  void replace(Changes& changes, TrainedStacks stacks) const;

 private:
  bool is_stacked(Projection projection) const { return stored_[projection][0]->shape().size() == 3; }
  bool find_sizes();
  // Returns the gate or the up rows of fused matrices, whose rows lie along `axis`.
  Tensor half_of(const Tensor& fused, size_t axis, Projection half) const;
  Tensor fuse(const Tensor& gate, const Tensor& up, size_t axis) const;
  void add_to_stored(Changes& changes, Projection projection, uint64_t expert, Factors factors) const;

  // For each projection, either one stack or a matrix for each expert. A list is empty if the base lacks that form.
  std::array<std::vector<const Tensor*>, kProjections> stored_;
  uint64_t count_ = 0;
  uint64_t hidden_size_ = 0;
  uint64_t intermediate_size_ = 0;
  bool is_transposed_ = false;  // Whether the stacks are [experts, in, out], as in gpt-oss and Llama 4.
  bool interleaves_ = false;
};

}  // namespace ferry::lora
