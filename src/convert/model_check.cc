// A model that is copied and not translated keeps its config, so dropping or renaming its tensors can leave a file that
// claims to be a model and does not load. The check refuses only what is certainly broken:
//
// - For a known family, the source could be read as a model, and the result cannot.
// - For any other model, a layer that the config counts has lost a matrix which other layers still have.
#include <algorithm>

#include "base/fail.h"
#include "convert/stages.h"
#include "io/config_file.h"
#include "models/gguf/llama_quantize.h"
#include "tensor/value.h"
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

// Returns 0 if the count is unknown.
uint64_t layer_count(const Archive& model, const Limits& limits) try {
  if (const std::optional<uint64_t> blocks = as_count(llama_quantize::block_count(model.metadata))) return *blocks;
  const Config config = Config::read(model.attachments, kConfigFile, limits);
  return config.count("num_hidden_layers").value_or(config.count("n_layer").value_or(0));
} catch (const FormatError&) {
  return 0;
}

// For a matrix in one of the first `layers` layers, returns its name without the layer's number.
std::optional<std::string> name_in_any_layer(const Tensor& tensor, uint64_t layers) {
  const std::string& name = tensor.name();
  if (tensor.shape().size() < 2 || !name.ends_with(".weight")) return std::nullopt;
  for (size_t start = 0, end = 0; (end = name.find('.', start)) != std::string::npos; start = end + 1) {
    const std::optional<uint64_t> layer = parse_number<uint64_t>(std::string_view(name).substr(start, end - start));
    if (layer) return *layer < layers ? std::optional(name.substr(0, start) + name.substr(end)) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

void check_model_still_loads(const Archive& source, const Contents& contents, const Route& route,
                             const TransformOptions& options) {
  if (!options.checks_model || route.translation != Translation::kNone) return;
  const ModelFormat* format = route.to.model;
  const bool is_folder = format == nullptr && route.to_folder && has_attachment(source.attachments, kConfigFile);
  // With --include, a single file is an extract, which nobody expects to load.
  const bool is_file = route.is_same_format() && is_runtime_model(source) && options.include.empty();
  if (!is_folder && !is_file) return;

  Archive result = contents.archive;
  apply_edits(result.metadata, contents.edits);
  const std::string fault = why_no_model(result, format, options.limits);
  if (fault.empty()) return;
  if (why_no_model(source, format, options.limits).empty()) return inexact(options, "{}", fault);

  const uint64_t layers = layer_count(result, options.limits);
  if (layers != layer_count(source, options.limits)) return;  // The user is pruning layers, and may renumber them.
  std::unordered_set<std::string> remaining;
  for (const Tensor& tensor : result.tensors) {
    if (const auto name = name_in_any_layer(tensor, layers)) remaining.insert(*name);
  }
  std::vector<std::string> missing;
  for (const Tensor& tensor : source.tensors) {
    const auto name = name_in_any_layer(tensor, layers);
    if (name && remaining.contains(*name) && result.tensors.find(tensor.name()) == nullptr)
      missing.push_back(tensor.name());
  }
  if (missing.empty()) return;
  inexact(options,
          "the output would not load: the model has {}, and would lack {}; --raw moves the tensors as they are",
          count_of(layers, "layer"), quote_some(missing));
}

}  // namespace ferry
