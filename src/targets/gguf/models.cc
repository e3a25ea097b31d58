#include "targets/gguf/models.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "formats/gguf/gguf.h"
#include "models/gguf/llama_quantize.h"
#include "targets/gguf/llama_mixes.h"
#include "targets/metadata_edits.h"
#include "tensor/value.h"

namespace ferry {
namespace {

// The mix that --quantize names, or else the one whose matrices are all the --dtype. Null if there is none.
const llama_quantize::Mix* mix_of(const ConvertOptions& options) {
  if (!options.quantize.empty()) return &llama_quantize::find_mix(options.quantize);
  return options.dtype ? llama_quantize::plain_mix(*options.dtype) : nullptr;
}

// Each edited key stands where its last edit does.
Metadata with_keys_last(const Metadata& metadata, std::span<const MetadataEdit> edits) {
  std::unordered_map<std::string_view, const MetadataEdit*> last_edits;
  for (const MetadataEdit& edit : edits) last_edits[edit.key] = &edit;
  Metadata ordered;
  for (const auto& [key, value] : metadata) {
    if (!last_edits.contains(key)) ordered.set(key, value);
  }
  for (const MetadataEdit& edit : edits) {
    if (last_edits[edit.key] == &edit) ordered.set(edit.key, metadata.at(edit.key));
  }
  return ordered;
}

}  // namespace

void arrange_gguf_model(std::vector<Tensor>& tensors, const Metadata& metadata, const ConvertOptions& options) {
  if (!as_count(llama_quantize::block_count(metadata))) {
    inexact(options, "the model's block_count is not a whole number, so llama.cpp will not load it");
  }
  if (mix_of(options) != nullptr && !options.keep_split)
    std::ranges::sort(tensors, llama_quantize::comes_before, &Tensor::name);
  if (!options.quantize.empty()) std::ranges::transform(tensors, tensors.begin(), llama_quantize::with_ggml_shape);
}

void label_gguf(Metadata& metadata, const Quantization* quantization, const ConvertOptions& options) {
  if (quantization == nullptr && !options.dtype) return;
  const llama_quantize::Mix* mix = mix_of(options);
  llama_quantize::relabel(
      metadata, mix != nullptr ? std::optional(static_cast<llama_quantize::FileType>(mix->file_type)) : std::nullopt);
  for (const std::string_view key : gguf::kSplitKeys) metadata.erase(key);
  if (quantization != nullptr) {
    // In the order that llama-quantize gives the keys of --override-kv, and then its own.
    apply_edits(metadata, options.metadata);
    metadata = with_keys_last(metadata, options.metadata);
    quantization->label(metadata);
  }
  apply_edits(metadata, options.metadata);  // The user's keys win.
}

}  // namespace ferry
