// A model that is copied and not translated keeps its config, so dropping or renaming its tensors can leave a file that
// claims to be a model and does not load. The check refuses only what is certainly broken:
//
// - For a known family, the source could be read as a model, and the result cannot.
// - For any other model, a layer that the config counts has lost a matrix, or the count no longer fits the layers.
#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "convert/stages.h"
#include "io/config_file.h"
#include "models/checkpoint_names.h"
#include "models/diffusion/diffusion.h"
#include "models/gguf/llama_quantize.h"
#include "tensor/archive_details.h"
#include "tensor/value.h"
#include "tensor/values.h"
#include "transform/metadata_edits.h"

namespace ferry {
namespace {

// Returns why the archive cannot be read as a model of a known family, or an empty string if it can.
std::string why_no_model(const Archive& archive, const ModelFormat* format, const Limits& limits) try {
  const WarningHandler quiet;
  const models::Context context{"the output would not load", limits, quiet, true};
  format != nullptr ? format->read(archive, context) : models::read_folder(archive, {.with_tokenizer = false}, context);
  return {};
} catch (const Error& error) {
  return error.what();
}

// Returns the number of layers that the GGUF metadata or config.json declares, or 0 if that is unknown.
uint64_t layer_count(const Archive& model, const Limits& limits) try {
  if (const std::optional<uint64_t> blocks = as_count(llama_quantize::block_count(model.metadata))) return *blocks;
  const Config config = Config::read(model.attachments, kConfigFile, limits);
  return config.count("num_hidden_layers").value_or(config.count("n_layer").value_or(0));
} catch (const FormatError&) {
  return 0;
}

// Undoes the edits of the keys that may count or list a model's layers.
void restore_layer_keys(const Metadata& original, Metadata& edited) {
  constexpr std::string_view kParts[] = {"block_count", "layer", "pattern", "interval"};
  for (const auto& [key, value] : Metadata(edited)) {
    if (!llama_quantize::contains_any(key, kParts) && !value.type_name().ends_with("[]")) continue;
    const Value* before = original.find(key);
    before != nullptr ? edited.set(key, *before) : edited.erase(key);
  }
}

// A tensor's name, split at its layer number.
struct LayerName {
  std::string layer;    // Such as "model.layers.3".
  std::string pattern;  // The whole name without that number.
};

// Returns nothing unless the tensor is in one of the first `layers` layers.
std::optional<LayerName> layer_name(const std::string& name, uint64_t layers) {
  for (size_t start = 0, end = 0; (end = name.find('.', start)) != std::string::npos; start = end + 1) {
    const std::optional<uint64_t> layer = parse_number<uint64_t>(std::string_view(name).substr(start, end - start));
    if (!layer) continue;
    if (*layer >= layers) break;
    return LayerName{name.substr(0, end), name.substr(0, start) + name.substr(end)};
  }
  return std::nullopt;
}

// Returns the number of layers that have tensors.
uint64_t layers_present(const TensorList& tensors) {
  std::unordered_set<std::string> layers;
  for (const Tensor& tensor : tensors) {
    if (const std::optional<LayerName> name = layer_name(tensor.name(), UINT64_MAX)) layers.insert(name->layer);
  }
  return layers.size();
}

// Returns the weight matrices of the first `layers` layers that `source` has and `result` lacks. A matrix counts if
// another layer still has its counterpart, or if it was dropped (not renamed) from a layer that still has tensors.
std::vector<std::string> lost_matrices(const TensorList& source, const TensorList& result, uint64_t layers) {
  std::unordered_set<std::string> kept_layers;
  std::unordered_set<std::string> kept_patterns;
  std::unordered_set<const TensorData*> kept_data;
  for (const Tensor& tensor : result) {
    kept_data.insert(tensor.data().get());
    if (const std::optional<LayerName> name = layer_name(tensor.name(), layers)) {
      kept_layers.insert(name->layer);
      kept_patterns.insert(name->pattern);
    }
  }
  std::vector<std::string> lost;
  for (const Tensor& tensor : source) {
    const std::optional<LayerName> name = layer_name(tensor.name(), layers);
    const bool is_matrix = tensor.shape().size() >= 2 && tensor.name().ends_with(".weight");
    if (!name || !is_matrix || result.find(tensor.name()) != nullptr) continue;
    const bool is_dropped = !kept_data.contains(tensor.data().get());
    if (kept_patterns.contains(name->pattern) || (is_dropped && kept_layers.contains(name->layer)))
      lost.push_back(tensor.name());
  }
  return lost;
}

// Refuses to drop a GGUF's output head, unless the head equals the token embedding. The model would still load, but
// would silently use the embedding as its head.
void check_head(const TensorList& source, const TensorList& result, const TransformOptions& options) {
  const Tensor* head = source.find("output.weight");
  const Tensor* embedding = source.find("token_embd.weight");
  if (head == nullptr || embedding == nullptr || result.find(head->name()) != nullptr ||
      result.find(models::kHead) != nullptr || same_values(*head, *embedding))
    return;
  inexact(options, "without output.weight, the model would use its embedding as its head, which has other values");
}

// Refuses a renaming that moves a model's tensors to a prefix that transformers does not load. `models::read_folder`
// accepts any prefix, but transformers accepts only "model." or none.
void check_prefix(const TensorList& source, const TensorList& result, const TransformOptions& options) {
  const auto is_loadable = [](const TensorList& tensors) {
    return tensors.find("model.embed_tokens.weight") != nullptr || tensors.find("embed_tokens.weight") != nullptr;
  };
  if (is_loadable(source) && !is_loadable(result))
    inexact(options, "the output would not load: transformers looks for model.embed_tokens.weight and its layers");
}

// Refuses to drop tensors that a diffusion model's GGUF needs.
void check_diffusion_model(const TensorList& source, const TensorList& result, const TransformOptions& options) {
  if (!diffusion::keeps_model(source, result)) {
    inexact(options,
            "the output would not load: the diffusion model would lack tensors; --raw moves the tensors as they are");
  }
}

}  // namespace

void check_model_still_loads(const Archive& source, const Contents& contents, const Route& route,
                             const TransformOptions& options) {
  if (!options.checks_model) return;
  if (route.translation == Translation::kToFolder && !route.merges_adapter)
    check_head(source.tensors, contents.archive.tensors, options);
  if (route.writes_diffusion_gguf) return check_diffusion_model(source.tensors, contents.archive.tensors, options);
  if (route.translation != Translation::kNone) return;
  const ModelFormat* format = route.to.model;
  const bool is_folder = format == nullptr && route.to_folder && has_attachment(source.attachments, kConfigFile);
  // A single file made with --include is a selection of tensors, which nobody expects to load as a model.
  const bool is_file = route.is_same_format() && is_runtime_model(source) && options.include.empty();
  if (!is_folder && !is_file) return;

  // A quantized checkpoint's companions, such as the scales of its KV cache, are no weights of the model.
  std::unordered_set<const TensorData*> companions;
  for (const Tensor& companion : details_of(source).companions) companions.insert(companion.data().get());
  Archive result = contents.archive;
  result.tensors = {};
  for (const Tensor& tensor : contents.archive.tensors) {
    if (!companions.contains(tensor.data().get())) result.tensors.add(tensor);
  }
  apply_edits(result.metadata, contents.edits);
  // With --prune-layers, the user's hyperparameters describe the pruned model, and the tensors are not yet pruned.
  if (!options.prune_layers.empty()) restore_layer_keys(contents.archive.metadata, result.metadata);
  const std::string fault = why_no_model(result, format, options.limits);
  if (fault.empty()) return (is_file ? check_head : check_prefix)(source.tensors, result.tensors, options);
  const char* pruning = options.prune_layers.empty() ? "; --prune-layers removes whole layers" : "";
  if (why_no_model(source, format, options.limits).empty()) return inexact(options, "{}{}", fault, pruning);

  const uint64_t layers = layer_count(result, options.limits);
  if (const uint64_t before = layer_count(source, options.limits); layers != before) {
    // The user is pruning layers, and may renumber them, so only their number is checked.
    const uint64_t present = layers_present(result.tensors);
    if (before != layers_present(source.tensors) || layers == present) return;
    return inexact(options, "the output would not load: it would count {}, and hold {}", count_of(layers, "layer"),
                   present);
  }
  const std::vector<std::string> lost = lost_matrices(source.tensors, result.tensors, layers);
  if (lost.empty()) return;
  inexact(options,
          "the output would not load: the model has {}, and would lack {}; --raw moves the tensors as they are{}",
          count_of(layers, "layer"), quote_some(lost), pruning);
}

}  // namespace ferry
