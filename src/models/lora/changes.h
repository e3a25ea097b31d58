// An adapter's tensors, grouped by the base weight that they change.
#pragma once

#include <map>
#include <optional>

#include "models/lora/adapter_config.h"
#include "models/lora/names.h"

namespace ferry::lora {

// The two low-rank factors of one matrix's update, which is the product scale * b * a.
struct Factors {
  Tensor a;  // [rank, columns]
  Tensor b;  // [rows, rank]
  float scale;
};

// The updates of a stack's matrices, by their index. A single matrix has the index 0.
using Products = std::map<uint64_t, std::vector<Factors>>;
inline constexpr uint64_t kLargestStack = 1 << 14;    // Bounds the plan, which has a view for each matrix of a stack.
inline constexpr uint64_t kMostHeldValues = 1 << 27;  // Bounds a factor, or trained rows, held in memory.
inline constexpr uint64_t kHighestRank = 1 << 14;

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
  Products products;                  // Updates of experts, which are already in the weight's own orientation.
  uint64_t rank = 0;                  // Set only for a bias.
  bool is_attention_output = false;   // The module is the out_proj inside PyTorch's MultiheadAttention.
  bool is_embedding = false;          // For an embedding, the update is the transpose of b * a.

  bool has_factors() const { return a || b || magnitudes; }
  // Returns the adapter's full copy of the weight, or null.
  const Tensor* whole() const { return replacement ? &*replacement : base ? &*base : nullptr; }
};

using Changes = std::map<std::string, Change>;

// Returns the changes, keyed by the names of the base model's tensors. A change to a tensor that the base lacks is
// keyed by its name in the adapter, except that a language model's head is always named "lm_head.weight".
Changes changes_in(const TensorList& adapter, const AdapterConfig& settings, const BaseNames& base);

// Throws FormatError to say that the base has no tensors of these names.
[[noreturn]] void refuse_lacking(const std::vector<std::string>& names);

}  // namespace ferry::lora
