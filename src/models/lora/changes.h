// An adapter's tensors, grouped by the base weight that they change.
#pragma once

#include <map>
#include <optional>

#include "models/lora/adapter_config.h"
#include "models/lora/names.h"

namespace ferry::lora {

// The two low-rank factors of one matrix's update, which is the product b * a.
struct Factors {
  Tensor a;  // [rank, in]
  Tensor b;  // [out, rank]
};

// Everything that an adapter holds for one weight of the base model.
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

// Returns the changes, keyed by the names of the base model's tensors. A change to a tensor that the base lacks is
// keyed by its name in the adapter, except that a language model's head is always named "lm_head.weight".
Changes changes_in(const TensorList& adapter, const AdapterConfig& settings, const BaseNames& base);

}  // namespace ferry::lora
