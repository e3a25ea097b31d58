// An adapter's tensors, grouped by the base weight that they change.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "models/lora/adapter_config.h"
#include "tensorferry/archive.h"

namespace ferry::lora {

// Split a name at its dots, and join words with dots.
std::vector<std::string_view> words_of(std::string_view name);
std::string joined(std::span<const std::string_view> words);

// Removes from a name the words that PEFT, torch.compile, DDP, FSDP and activation checkpointing add.
std::string without_wrappers(std::string_view name);

// Finds the base's weight for a name in an adapter. An adapter has the names that the model had in memory, which depend
// on its class, on the version of transformers, and on the wrappers that training put around it.
class BaseNames {
 public:
  // `base` must outlive this object. `model_type` is from its config, and may be empty.
  BaseNames(const TensorList& base, std::string_view model_type);

  // Returns the base's tensor with this name, or else the one whose name differs only in its containers (see below).
  // Returns null if there is none, and throws FormatError if there are several.
  const Tensor* find(const std::string& name) const;

  // Removes the leading modules that contain the whole model, such as "model." or "language_model.".
  std::string without_containers(std::string_view name) const;

 private:
  std::string model_type_;
  std::unordered_map<std::string, const Tensor*> by_name_;
  std::unordered_map<std::string, std::vector<const Tensor*>> by_inner_name_;
};

// The two low-rank factors of one matrix's update, which is the product b * a.
struct Factors {
  Tensor a;  // [rank, in]
  Tensor b;  // [out, rank]
};

// Everything that an adapter holds for one weight of the base.
struct Change {
  std::string module;                 // The module's name in the adapter.
  std::optional<Tensor> a;            // [rank, in], or a convolution's [rank, in, ...].
  std::optional<Tensor> b;            // [out, rank], or [out, rank, 1, ...].
  std::optional<Tensor> magnitudes;   // DoRA's magnitude vector.
  std::optional<Tensor> bias;         // lora_B's bias, which is scaled and added to the layer's bias.
  std::optional<Tensor> tokens;       // Trained rows of an embedding.
  std::optional<Tensor> base;         // The base weight as it was during training, perhaps after a resize.
  std::optional<Tensor> replacement;  // A fully trained copy of the weight, from modules_to_save.
  std::vector<Factors> stack;         // The factors for each expert, if the weight is a stack of experts.
  uint64_t rank = 0;                  // Set only for a bias and for experts, whose factors are never transposed.
  bool is_embedding = false;          // For an embedding, the update is the transpose of b * a.

  bool has_factors() const { return a || b || magnitudes; }
  // Returns the adapter's full copy of the weight, or null.
  const Tensor* whole() const { return replacement ? &*replacement : base ? &*base : nullptr; }
};

using Changes = std::map<std::string, Change>;

// Returns the changes under the names of the base's tensors. A change to a tensor that the base lacks keeps the
// adapter's name, except that a head is always named "lm_head.weight".
Changes changes_in(const TensorList& adapter, const AdapterConfig& settings, const BaseNames& base);

// Replaces each change that covers all experts of a layer with changes to the tensors that the base has for them. The
// experts are stacked during training, but a file may have a tensor for each.
void spread_over_experts(Changes& changes, const AdapterConfig& settings, const BaseNames& base,
                         std::string_view model_type);

// Whether a tensor with this name is a token embedding.
bool is_embedding(std::string_view name);

// Returns `weight` with the change's updates applied, as a lazy f32 tensor, or `weight` itself if the change has none.
// `is_conv1d` tells whether the model stores the weight as [in, out].
Tensor updated(const Tensor& weight, const Change& change, const AdapterConfig& settings, bool is_conv1d);

}  // namespace ferry::lora
