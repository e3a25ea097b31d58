// An adapter's tensors, sorted by the weight of the base that each is for.
#pragma once

#include <map>
#include <optional>

#include "tensorferry/archive.h"

namespace ferry::lora {

struct Change {
  std::string module;       // As the adapter names it.
  std::optional<Tensor> a;  // [rank, in]
  std::optional<Tensor> b;  // [out, rank]
  std::optional<Tensor> magnitudes;
  std::optional<Tensor> base;         // The weight as it was in training, which may be after a resizing.
  std::optional<Tensor> replacement;  // A trained copy of it.
  bool is_embedding = false;          // Its product is transposed.
};

// Under the base's names. One that the base lacks keeps the adapter's, and a head is "lm_head.weight".
std::map<std::string, Change> changes_in(const TensorList& adapter, const TensorList& base);

}  // namespace ferry::lora
