// The second stage of a conversion: it merges an adapter, selects and renames tensors, and prunes layers.
#include <algorithm>

#include "base/fail.h"
#include "convert/stages.h"
#include "encodings/folded.h"
#include "io/config_file.h"
#include "models/gguf/llama_quantize.h"
#include "models/hf/transformers.h"
#include "models/lora/gguf.h"
#include "models/lora/lora.h"
#include "schemes/fold.h"
#include "tensor/archive_details.h"
#include "tensor/transposed.h"
#include "tensorferry/load.h"
#include "transform/credentials.h"
#include "transform/filter.h"
#include "transform/metadata_edits.h"
#include "transform/prune_layers.h"

namespace ferry {
namespace {

std::string_view branch_of(std::string_view name) { return name.substr(0, name.find('.')); }

// Returns a training checkpoint's metadata without its credentials. If the job takes only some of the tensors or strips
// a prefix, a key is kept only if it shares a branch with a selected tensor. A branch is the text before a name's first
// dot, such as "model" or "optimizer".
Metadata without_run_settings(const Archive& source, const TransformOptions& options) {
  NameFilter names(options.include, options.exclude);
  std::unordered_set<std::string_view> branches;
  bool takes_a_part = options.may_strip || !options.include.empty();
  for (const Tensor& tensor : source.tensors) {
    if (names.selects(tensor.name())) {
      branches.insert(branch_of(tensor.name()));
    } else {
      takes_a_part = true;
    }
  }
  Metadata kept;
  std::vector<std::string> credentials;
  for (const auto& [key, value] : source.metadata) {
    if (!names.selects(key) || (takes_a_part && !branches.contains(branch_of(key)))) continue;
    is_credential(key, value) ? credentials.push_back(key) : kept.set(key, value);
  }
  if (!credentials.empty())
    warn(options.on_warning, "these look like credentials, and are left out: {}", quote_some(credentials));
  return kept;
}

// GPTQ, AWQ and bitsandbytes store the weight of transformers' Conv1D layer (as in GPT-2) like a linear layer's, which
// is its transpose. This transposes each such weight back, so that transformers can load the decoded model.
TensorList with_conv1d_axes(const Archive& source, const Limits& limits) {
  const transformers::Model model(Config::read(source.attachments, kConfigFile, limits).json());
  const Encoding transposing[] = {kGptq, kAwq, kNf4, kFp4, kBnbInt8};
  return transformed(source.tensors, [&](const Tensor& tensor) {
    const bool is_transposed = tensor.shape().size() == 2 && std::ranges::count(transposing, tensor.encoding()) != 0 &&
                               model.is_conv1d(tensor.name());
    return is_transposed ? transposed(tensor) : tensor;
  });
}

// A model's folder may have small weights in files of their own, such as a head. If the output gets no copies of the
// folder's files, this function lists those weights as skipped, so that the job is refused unless they are excluded.
void skip_attached_weights(Archive& source, const Route& route) {
  const bool translates = route.translates_for_runtime();
  if (route.to_folder && !translates) return;
  std::erase_if(source.attachments, [&](const Attachment& file) {
    constexpr std::string_view kEndings[] = {".safetensors", ".bin", ".pt", ".pth", ".pkl"};
    const std::string name = lower_case(file.name);
    if (std::ranges::none_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); })) return false;
    if (name.find("tokenizer") != std::string::npos) return false;
    // Weights in subfolders are modules of sentence-transformers, which the translate stage checks itself.
    if (translates && name.find('/') != std::string::npos) return false;
    source.skipped.push_back({file.name, "a further file of weights, which only a copy of the folder can carry", true});
    return true;
  });
}

// Applies --include and --exclude. Throws if no tensor is left, or if values that are selected cannot be read.
Archive select_tensors(const Archive& source, const TransformOptions& options) {
  if (source.tensors.empty() && !source.skipped.empty()) {
    fail<Error>("the source has no tensors: {} is {}", quote(source.skipped[0].name),
                printable(source.skipped[0].reason));
  }
  if (!options.allow_inexact) refuse_skipped(source, options.include, options.exclude);
  Archive selected = filter(source, options.include, options.exclude, options.on_warning);
  if (selected.tensors.empty() && !source.tensors.empty()) fail_as_none_selected(source.tensors.begin()->name());
  return selected;
}

// A GGUF can grow severalfold in a merge, since its quantized tensors are not quantized again unless the job says so.
void warn_of_decoded_tensors(const Archive& base, const Archive& merged, const WarningHandler& on_warning) {
  const auto count = std::ranges::count_if(base.tensors, [&](const Tensor& tensor) {
    return tensor.encoding().is_quantized() && !merged.at(tensor.name()).encoding().is_quantized();
  });
  if (count == 0) return;
  warn(on_warning, "the adapter changes {}, which the output holds unquantized; --quantize makes it small again",
       count_of(static_cast<uint64_t>(count), "quantized tensor"));
}

}  // namespace

bool merges_after_translation(const Archive& adapter, const Route& route) {
  using enum Translation;
  if (lora::is_gguf_adapter(adapter)) return route.translates_for_runtime();
  return route.translation == kToFolder || route.translation == kToDiffusersFolder;
}

Archive merge_adapter(const Archive& base, const Archive& adapter, const Route& route,
                      const TransformOptions& options) {
  const lora::MergeOptions merging{.keeps_types = !options.rounds_merged_once,
                                   .limits = options.limits,
                                   .on_warning = options.on_warning,
                                   .allow_inexact = options.allow_inexact,
                                   .writes_tokenizer = route.to_folder || route.translation != Translation::kNone,
                                   .from_gguf = route.translation == Translation::kToFolder};
  const bool is_gguf_model = route.translation == Translation::kNone && is_runtime_model(base);
  if (!lora::is_gguf_adapter(adapter) && !is_gguf_model) return lora::merged(base, adapter, merging);
  Archive merged =
      (lora::is_gguf_adapter(adapter) ? lora::with_gguf_adapter : lora::merged_into_gguf)(base, adapter, merging);
  if (route.is_same_format() && merging.keeps_types) warn_of_decoded_tensors(base, merged, options.on_warning);
  return merged;
}

Contents merge_into_translated(Contents contents, const Archive& adapter, const Route& route,
                               const TransformOptions& options) {
  Archive merged = merge_adapter(contents.archive, adapter, route, options);
  if (contents.layers == QuantizedLayers::kKept && !keeps_quantized_layers(contents.archive, merged))
    contents.layers = QuantizedLayers::kDecoded;
  contents.archive = std::move(merged);
  return contents;
}

bool has_quantized_layers(const Archive& archive) {
  return std::ranges::any_of(archive.tensors, [](const Tensor& tensor) { return stored_layer(tensor) != nullptr; });
}

bool keeps_quantized_layers(const Archive& base, const Archive& merged) {
  return base.tensors.size() == merged.tensors.size() && std::ranges::all_of(base.tensors, [&](const Tensor& tensor) {
           const Tensor* found = merged.tensors.find(tensor.name());
           return found != nullptr &&
                  (found->data() == tensor.data() || !(stored_layer(tensor) || stored_layer(*found)));
         });
}

void prune_layers(Contents& model, const Route& route, const TransformOptions& options) {
  if (options.prune_layers.empty()) return;
  if (route.to.model != nullptr && route.to.model->for_gemma_cpp)
    fail<UnsupportedError>("gemma.cpp runs only whole models, so SBS takes no --prune-layers");
  Metadata edited = model.archive.metadata;
  apply_edits(edited, model.edits);
  if (llama_quantize::is_model(edited)) {
    model.pruning = prune_gguf(model.archive, edited, options.prune_layers, options);
  } else if (has_attachment(model.archive.attachments, kConfigFile)) {
    prune_folder(model.archive, options.prune_layers, model.layers != QuantizedLayers::kDecoded, options);
  } else {
    fail<UnsupportedError>(
        "--prune-layers needs a model with layers: a GGUF that has a block_count, or a folder that has a {}",
        kConfigFile);
  }
}

Contents transform(Archive source, const Route& route, const TransformOptions& options, bool must_decode) {
  using enum QuantizedLayers;
  const QuantizedLayers layers = !has_quantized_layers(source)            ? kNone
                                 : options.may_keep_parts && !must_decode ? kKept
                                                                          : kDecoded;
  if (layers == kKept) {
    for (const Tensor& companion : details_of(source).companions) source.tensors.add(companion);
  } else if (layers == kDecoded && route.to_folder && route.translation == Translation::kNone) {
    source.tensors = with_conv1d_axes(source, options.limits);
  }
  if (route.from.has_run_settings) source.metadata = without_run_settings(source, options);
  skip_attached_weights(source, route);

  Contents contents{select_tensors(source, options), layers};
  Archive& archive = contents.archive;
  for (const Tensor& tensor : archive.tensors) {
    if (options.casts && schemes::holds_packed_codes(archive.tensors, tensor.name()))
      contents.packed_codes.insert(tensor.data().get());
  }
  const bool has_keys_to_update = route.is_same_format() && route.to.target->rename_keys != nullptr;
  if (options.renaming.empty() && !has_keys_to_update) return contents;
  TensorList renamed = options.renaming.apply(archive.tensors, options.on_warning);
  if (has_keys_to_update) route.to.target->rename_keys(archive.tensors, renamed, archive.metadata);
  archive.tensors = std::move(renamed);
  return contents;
}

}  // namespace ferry
