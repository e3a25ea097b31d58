#include "models/lora/gguf.h"

#include <algorithm>

#include "base/fail.h"
#include "models/weights.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry::lora {
namespace {

// The architectures for which llama.cpp always uses the embedding as the head.
constexpr std::string_view kAlwaysTied[] = {"bitnet", "cohere2", "command-r", "gemma", "gemma2", "openelm"};

// Returns a checkpoint's quantized matrix or stack as a plain f32 tensor, which no writer can trace to its stored
// codes. Any other tensor is returned as it is.
Tensor unfolded(const Tensor& tensor) {
  return tensor.data()->folded() ? Tensor(tensor.name(), reshape_view(flat_view(tensor.data()), tensor.shape()))
                                 : tensor;
}

Tensor in_place_of(const Tensor& old, const Tensor& merged, bool keeps_types) {
  // A changed embedding may have another number of rows. Otherwise, the shapes differ only by leading axes of size 1.
  Tensor tensor = merged.size() == old.size() ? unfolded(merged).reshape(old.shape()) : merged;
  if (old.encoding().is_quantized()) return tensor;
  const bool narrows = keeps_types && (old.encoding() == DType::kBF16 || old.encoding() == DType::kF16);
  return cast(tensor, narrows ? old.dtype() : DType::kF32);
}

// A reranker that answers "yes" or "no" has a copy of those two rows of its head, which a merge would leave behind.
void check_answer_rows(const Archive& base, const TensorList& merged, const MergeOptions& options) {
  const Tensor* head = base.tensors.find(models::kGgufHead);
  if (head == nullptr && merged.find(models::kGgufHead) == nullptr) head = base.tensors.find(models::kGgufEmbedding);
  const Tensor* changed = merged.find(head != nullptr ? head->name() : models::kGgufHead);
  const auto labels = base.metadata.get<std::vector<std::string>>(
      base.metadata.get<std::string>("general.architecture").value_or("") + ".classifier.output_labels");
  const bool has_copy =
      base.metadata.contains("general.tensorferry.true_token_id") || labels == std::vector<std::string>{"yes", "no"};
  if (has_copy && labels && changed != nullptr && (head == nullptr || !same_values(*head, *changed)))
    inexact(options,
            "the adapter changes the head, and not the reranker's copy of it; merge it into the model's folder");
}

}  // namespace

bool is_encoder(std::string_view architecture) {
  return architecture.find("bert") != std::string_view::npos || architecture == "t5encoder" ||
         architecture == "gemma-embedding";
}

bool takes_own_head(std::string_view architecture) {
  return !is_encoder(architecture) && std::ranges::count(kAlwaysTied, architecture) == 0;
}

void report_fixed_head(std::string_view architecture, const MergeOptions& options) {
  inexact(options,
          "the adapter makes the head differ from the embedding, and llama.cpp always uses the embedding as the head "
          "of a {} model",
          printable(architecture));
}

Archive with_merged_tensors(const Archive& base, const Archive& adapter, const TensorList& merged,
                            const MergeOptions& options) {
  check_answer_rows(base, merged, options);
  Archive result = base;
  result.tensors = {};
  for (const Tensor& old : base.tensors) {
    const Tensor* found = merged.find(old.name());
    result.tensors.add(found != nullptr ? in_place_of(old, *found, options.keeps_types) : old);
  }
  for (const Tensor& tensor : merged) {
    if (base.tensors.find(tensor.name()) == nullptr)
      result.tensors.add(in_place_of(base.at(models::kGgufEmbedding), tensor, options.keeps_types));
  }
  add_adapter_as_input(result, adapter);
  return result;
}

}  // namespace ferry::lora
