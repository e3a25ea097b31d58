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
