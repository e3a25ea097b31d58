// An adapter's tensors, sorted by the weight of the base that each is for.
#pragma once

#include <map>
#include <optional>

#include "models/lora/names.h"
#include "models/lora/settings.h"

namespace ferry::lora {

// The update of one matrix is b x a.
struct Factors {
  Tensor a;  // [rank, in]
  Tensor b;  // [out, rank]
};

struct Change {
  std::string module;       // As the adapter names it.
  std::optional<Tensor> a;  // [rank, in], or a convolution's [rank, in, ...].
  std::optional<Tensor> b;  // [out, rank], or [out, rank, 1, ...].
  std::optional<Tensor> magnitudes;
  std::optional<Tensor> bias;         // lora_B's, which is scaled and added to the layer's.
  std::optional<Tensor> tokens;       // Trained rows of an embedding.
  std::optional<Tensor> base;         // The weight as it was in training, which may be after a resizing.
  std::optional<Tensor> replacement;  // A trained copy of it.
  std::vector<Factors> stack;         // For each matrix of a stack of experts.
  uint64_t rank = 0;                  // Set only for a bias and for experts, whose factors are never transposed.
  bool is_embedding = false;          // Its product is transposed.

  bool has_factors() const { return a || b || magnitudes; }
};

using Changes = std::map<std::string, Change>;

// Under the base's names. One that the base lacks keeps the adapter's, and a head of that kind is "lm_head.weight".
Changes changes_in(const TensorList& adapter, const Settings& settings, const BaseNames& base);

}  // namespace ferry::lora
