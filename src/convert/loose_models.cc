#include "convert/loose_models.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"
#include "formats/gguf/gguf.h"
#include "io/config_file.h"
#include "models/gguf/keys.h"
#include "models/gguf/llama_quantize.h"
#include "models/lora/lora.h"
#include "open/folder.h"
#include "remote/locate.h"
#include "tensor/values.h"
#include "transform/filter.h"

namespace ferry {
namespace {

// What transformers, Meta, Mistral and GGUF call a language model's embedding, and the tensors of its first layer.
constexpr std::string_view kEmbeddings[] = {"*embed_tokens.weight", "*tok_embeddings.weight", "*word_embeddings.weight",
                                            "*wte.weight",          "*embed_in.weight",       "token_embd.weight"};
constexpr std::string_view kFirstLayers[] = {"*layers.0.*", "*layer.0.*", "h.0.*", "*.h.0.*", "blk.0.*"};
constexpr std::string_view kAdapterWeights[] = {"base_model.*.lora_A.weight", "base_model.*.lora_embedding_A"};
// The names under which transformers saves a model's weights, with their shards and variants.
constexpr std::string_view kWeightsFiles[] = {"model[.-]*safetensors*", "pytorch_model[.-]*bin*"};

bool matches_any(std::span<const std::string_view> globs, std::string_view name) {
  return std::ranges::any_of(globs, [&](std::string_view glob) { return glob_matches(glob, name); });
}

bool has_chosen_tensor(const Archive& source, const ConvertOptions& options, std::span<const std::string_view> globs) {
  NameFilter filter(options.include, options.exclude);
  return std::ranges::any_of(source.tensors, [&](const Tensor& tensor) {
    return matches_any(globs, tensor.name()) && filter.selects(tensor.name());
  });
}

bool is_language_model(const Archive& source, const ConvertOptions& options) {
  return has_chosen_tensor(source, options, kEmbeddings) && has_chosen_tensor(source, options, kFirstLayers);
}

// Whoever sets this key lays out a GGUF by hand.
bool names_architecture(const Archive& source, const ConvertOptions& options) {
  return source.metadata.find(gguf_keys::kArchitecture) != nullptr ||
         std::ranges::count(options.metadata, gguf_keys::kArchitecture, &MetadataEdit::key) != 0;
}

bool is_weights_of_its_folder(const Place& file) try {
  return find_weights(file.parent()).file_name() == file.file_name();
} catch (const FormatError&) {
  return false;  // The folder has several sets of weights.
}

bool must_be_f32(const Tensor& tensor) {
  return tensor.shape().size() == 1 || tensor.name().ends_with("ffn_gate_inp.weight");
}

}  // namespace

bool attach_model_folder(Archive& source, const ConvertOptions& options) {
  if (source.files.empty() || !source.attachments.empty() || names_architecture(source, options)) return false;
  const bool is_model = is_language_model(source, options);
  if (!is_model && !(options.include.empty() && options.exclude.empty())) return false;
  const Place file = remote::locate(source.files[0], {.limits = options.limits, .poll = options.poll});
  const Place config = file.parent() / kConfigFile;
  const bool has_usual_name = matches_any(kWeightsFiles, lower_case(file.file_name()));
  if (!(is_model || (has_usual_name && file.is_local())) || !config.is_file()) return false;
  if (!has_usual_name && !is_weights_of_its_folder(file)) return false;
  if (!is_model && read_config(*config.open(), options.limits).find("model_type") == nullptr) return false;
  add_other_files(file.parent(), source);
  // The file was named, so an adapter that lies beside it is no part of the source.
  std::erase_if(source.attachments, [](const Attachment& other) { return other.name == lora::kSettingsFile; });
  return true;
}

void refuse_loose_model(const Archive& source, const ConvertOptions& options) {
  if (source.format.empty() || names_architecture(source, options)) return;
  constexpr std::string_view kCure = "--raw moves the tensors as they are";
  if (has_attachment(source.attachments, lora::kSettingsFile) || has_chosen_tensor(source, options, kAdapterWeights)) {
    inexact(options,
            "the source is an adapter, so nothing would load the output; convert its base, and name the adapter with "
            "--lora. {}",
            kCure);
  } else if (!is_language_model(source, options)) {
    return;
  } else if (has_attachment(source.attachments, "params.json")) {
    inexact(options,
            "the source has Meta's or Mistral's own layout, so nothing would load the output; convert the model's "
            "Hugging Face folder, which has a {}. {}",
            kConfigFile, kCure);
  } else {
    inexact(options,
            "the source is a model's weights without its {}, so nothing would load the output; convert the folder that "
            "has both. {}",
            kConfigFile, kCure);
  }
}

bool has_gguf_keys_as_text(const Archive& source) {
  const Value* architecture = source.metadata.find(gguf_keys::kArchitecture);
  if (architecture == nullptr || architecture->get_if<std::string>() == nullptr) return false;
  if (source.format != gguf::kFormat.name) return !source.format.empty();
  const Value* layers = llama_quantize::block_count(source.metadata);
  return layers != nullptr && layers->get_if<std::string>() != nullptr;
}

void restore_gguf(Archive& source) {
  gguf_keys::restore_types(source.metadata);
  if (!llama_quantize::is_model(source.metadata)) return;
  std::vector<Tensor> tensors;
  for (const Tensor& tensor : source.tensors) {
    const bool is_narrow = tensor.encoding() == DType::kF16 || tensor.encoding() == DType::kBF16;
    tensors.push_back(is_narrow && must_be_f32(tensor) ? cast(tensor, DType::kF32) : tensor);
  }
  source.tensors = {};
  for (const Tensor& tensor : tensors) source.tensors.add(tensor);
  const auto is_quantized = [](const Tensor& tensor) { return tensor.encoding().is_quantized(); };
  if (!tensors.empty() && std::ranges::none_of(tensors, is_quantized))
    llama_quantize::relabel(source.metadata, llama_quantize::plain_file_type(tensors));
}

}  // namespace ferry
