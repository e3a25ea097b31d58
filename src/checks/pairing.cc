#include "checks/pairing.h"

#include <algorithm>
#include <functional>

#include "base/fail.h"
#include "base/names.h"
#include "checks/attached_weights.h"
#include "convert/stages.h"
#include "formats/tiff/parts.h"
#include "io/config_file.h"
#include "models/dense.h"
#include "models/diffusion/diffusion.h"
#include "models/gguf/llama_quantize.h"
#include "models/gguf_keys.h"
#include "models/hf/modules.h"
#include "models/native/native.h"
#include "models/vision/tower.h"
#include "tensor/views.h"
#include "transform/filter.h"

namespace ferry {
namespace {

constexpr const char* kTokenizerKeys = "tokenizer.*";

// Whether `source` is a model that must be translated to the names and layouts of `runtime`, a GGUF or SBS file, before
// the two are compared.
bool translates_to(const Archive& source, const Archive& runtime) {
  if (row_of(runtime).model == nullptr || &row_of(source) == &row_of(runtime)) return false;
  // The native layouts have GGUF's name for the head, so only the embedding tells whether the names were kept.
  if (models::native::is_native(source)) return runtime.tensors.find(models::native::kEmbedding) == nullptr;
  const bool is_folder = row_of(source).model == nullptr && has_attachment(source.attachments, kConfigFile);
  const auto is_shared = [&](const Tensor& tensor) { return runtime.tensors.find(tensor.name()) != nullptr; };
  return (is_folder || is_runtime_model(source)) && std::ranges::none_of(source.tensors, is_shared);
}

// Reads `source` as a model. A Hugging Face folder may lack any weight but the token embedding, and its tensors that
// are no weights of the model go into `unmatched`.
models::Model read_partial_model(const Archive& source, const models::FolderChoice& choice,
                                 const models::Context& context, std::vector<Tensor>& unmatched) {
  if (is_runtime_model(source)) return row_of(source).model->read(source, context);
  models::Context lenient = context;
  lenient.unmatched = &unmatched;
  models::Model model = models::read_folder(source, choice, lenient);
  if (model.weights[0].tensors.empty()) return models::read_folder(source, choice, context);  // This throws.
  std::erase_if(model.weights,
                [](const models::Weight& weight) { return weight.tensors.size() < weight.folder.size(); });
  return model;
}

// One of the two archives, with its parts of the Pairing.
struct PairedSide {
  const Archive& archive;
  TensorList& tensors;
  std::unordered_set<std::string>& weight_files;
  Metadata TranslatedKeys::*keys;
  // The attachments whose weights, if they have any, are not among `tensors` yet.
  std::vector<Attachment> files = archive.attachments;
};

template <class NamesOf>
void add_old_names(std::span<const models::Weight> weights, NamesOf names_of, Pairing& pairing) {
  for (const models::Weight& weight : weights) {
    for (const std::string& name : names_of(weight)) {
      for (const Tensor& tensor : weight.tensors) pairing.old_names[name].push_back(tensor.name());
    }
  }
}

// Whether a GGUF's key tells llama.cpp how to run the model. The others describe the model to people, or tell how the
// file was made, and no two converters agree on them.
bool affects_running(std::string_view key) {
  if (key == gguf_keys::kArchitecture || key.starts_with("general.sampling.")) return true;
  return !key.starts_with("general.") && !key.starts_with("quantize.") && !key.starts_with("split.");
}

// Pairs `translated`, the keys that the folder of `own` would have as a GGUF, with those of `runtime`.
void pair_keys(const Metadata& translated, const PairedSide& own, const PairedSide& runtime,
               std::vector<Skipped> skipped, Pairing& pairing) {
  const auto is_left_out = [&](std::string_view key) {
    return !affects_running(key) ||
           std::ranges::any_of(skipped, [&](const Skipped& entry) { return glob_matches(entry.name, key); });
  };
  TranslatedKeys& keys = pairing.keys.emplace();
  keys.*own.keys = without_keys(translated, is_left_out);
  keys.*runtime.keys = without_keys(runtime.archive.metadata, is_left_out);
  keys.skipped = std::move(skipped);
}

// Returns the keys that `convert` would write for the folder. Returns nothing, and sets `reason`, if it would fail.
std::optional<Metadata> gguf_keys_of(const Archive& folder, models::FolderChoice choice, const models::Context& context,
                                     std::string& reason) try {
  std::vector<Tensor> unmatched;
  choice.folder_name = model_name(folder);
  return models::write_gguf(read_partial_model(folder, choice, context, unmatched), context).metadata;
} catch (const std::runtime_error& error) {  // An Error, or a file that cannot be read.
  reason = error.what();
  return std::nullopt;
}

// Whether the globs may select one of the tokenizer's keys. If not, the tokenizer, which can be large, is not read.
bool may_select_tokenizer(const DiffOptions& options) {
  const auto may_match = [](std::string_view glob) {
    const std::string_view start = glob.substr(0, glob.find_first_of("*?["));
    return start.starts_with("tokenizer.") || std::string_view("tokenizer.").starts_with(start);
  };
  return NameFilter({}, options.exclude).selects(kTokenizerKeys) &&
         (options.include.empty() || std::ranges::any_of(options.include, may_match));
}

// The weights can be compared without a tokenizer or a model card, so a fault in those only leaves keys out.
void translate_keys(const Archive& folder, models::FolderChoice choice, const PairedSide& own,
                    const PairedSide& runtime, const models::Context& context, Pairing& pairing) {
  std::string reason = "the folder has no tokenizer";
  if (choice.with_tokenizer && tokenizers::has_tokenizer(folder.attachments)) {
    if (const std::optional<Metadata> keys = gguf_keys_of(folder, choice, context, reason))
      return pair_keys(*keys, own, runtime, {}, pairing);
  }
  choice.with_tokenizer = false;
  const std::optional<Metadata> keys = gguf_keys_of(folder, choice, context, reason);
  if (keys) return pair_keys(*keys, own, runtime, {{kTokenizerKeys, reason}}, pairing);
  pairing.keys = {.a = {}, .b = {}, .skipped = {{kAllKeys, reason}}};
}

// If `folder` has a vision tower, replaces the tensors of `own` with those of its mmproj.
void translate_tower(const Archive& folder, PairedSide& own, const PairedSide& runtime, const models::Context& context,
                     Pairing& pairing) {
  if (is_runtime_model(folder)) return;
  models::Model model =
      models::read_folder(folder, {.with_tokenizer = tokenizers::has_tokenizer(folder.attachments)}, context);
  if (!models::has_known_tower(folder, model, context.limits)) return;
  const models::Tower tower = models::read_tower(folder, model, context);
  add_old_names(tower.weights, std::mem_fn(&models::Weight::gguf), pairing);
  const Archive mmproj = models::write_mmproj(tower, model);
  own.tensors = mmproj.tensors;
  own.files.clear();
  pair_keys(mmproj.metadata, own, runtime, {}, pairing);
}

// Whether the folder has Dense modules that its GGUF has no place for. `model` lacks those that llama.cpp never
// applies.
bool loses_dense_modules(const Archive& folder, models::Model model, const models::Context& context) {
  if (model.dense.empty()) return !models::read_modules(folder.attachments, context).dense.empty();
  models::add_dense_layers(model, context);
  return !model.dense.empty();
}

// A BERT classifier is translated with the extra layer only if its GGUF has that, whatever its tokenizer files say.
models::TypeLayerChoice type_layer_of(const Archive& runtime) {
  const Value* value = runtime.metadata.find(gguf_keys::kTypeLayer);
  const uint32_t* separator = value != nullptr ? value->get_if<uint32_t>() : nullptr;
  return {.single_texts = value == nullptr,
          .separator = separator != nullptr ? std::optional(*separator) : std::nullopt};
}

// Replaces the tensors of `own` with those that a file like `runtime` would store for that model. Some tensors of
// `runtime` may be split to match.
void translate_weights(PairedSide& own, const PairedSide& runtime, Pairing& pairing, const DiffOptions& options) {
  const Archive& source = own.archive;
  const ModelFormat& format = *row_of(runtime.archive).model;
  const Limits limits;
  // Warnings are dropped. They would be about model settings that `format` cannot hold, so neither side has them.
  const WarningHandler quiet;
  const models::Context context{source.files.empty() ? "the model" : folder_of_source(source), limits, quiet, true};
  const bool is_native = !is_runtime_model(source) && models::native::is_native(source);
  const Archive folder = is_native ? models::native::as_folder(source, context) : source;
  if (llama_quantize::is_mmproj(runtime.archive.metadata))
    return translate_tower(folder, own, runtime, context, pairing);
  std::vector<Tensor> unmatched;
  models::FolderChoice choice{.with_tokenizer = false,
                              .for_gemma_cpp = format.for_gemma_cpp,
                              .like = &runtime.tensors,
                              .type_layer = type_layer_of(runtime.archive)};
  models::Model model = read_partial_model(folder, choice, context, unmatched);
  model.tokenizer.reset();
  std::optional<TensorList> translated = format.comparable_tensors(model, runtime.tensors, context);
  if (!translated) return;
  own.tensors = std::move(*translated);
  add_old_names(model.weights, format.tensor_names, pairing);
  if (!loses_dense_modules(folder, model, context))
    std::erase_if(own.files, [](const Attachment& file) { return file.name.find('/') != std::string::npos; });
  if (!format.for_gemma_cpp && models::has_known_tower(folder, model, limits)) {
    warn(options.on_warning,
         "only the text model is compared; to check the vision tower, compare the folder with its mmproj");
    std::erase_if(unmatched, [&](const Tensor& one) { return model.tower_tensors.find(one.name()) != nullptr; });
  }
  for (const Tensor& stray : unmatched) {
    if (own.tensors.find(stray.name()) == nullptr) own.tensors.add(stray);
  }
  if (format.for_gemma_cpp || !is_runtime_model(runtime.archive)) return;
  choice.with_tokenizer = may_select_tokenizer(options);
  translate_keys(folder, choice, own, runtime, context, pairing);
}

// Adds the weights of the side's further files to its tensors. A file that `exclude` names is not opened.
void add_attached_weights(PairedSide& side, std::span<const std::string> exclude, Pairing& pairing) {
  NameFilter names({}, exclude);
  std::erase_if(side.files, [&](const Attachment& file) { return !names.selects(file.name); });
  for (const AttachedWeights& weights : open_attached_weights(side.files)) {
    if (!weights.holds_settings) side.weight_files.insert(weights.file);
    if (weights.is_bytes) pairing.as_bytes.insert(weights.file);
    for (const Tensor& tensor : weights.tensors) {
      if (side.tensors.find(tensor.name()) != nullptr)
        fail<Error>("{} and another file both have the tensor {}", quote(weights.file), quote(tensor.name()));
      side.tensors.add(tensor);
      pairing.old_names[tensor.name()].push_back(weights.file);
    }
  }
}

// Reads a raster's masks as bools, because writers differ in the value that they store for a valid pixel.
TensorList with_boolean_masks(const TensorList& tensors) {
  return transformed(tensors, [](const Tensor& tensor) {
    const bool is_mask = tiff::is_mask_name(tensor.name()) && tensor.encoding() == DType::kU8;
    return is_mask ? Tensor(tensor.name(), reinterpreted(tensor.data(), DType::kBool)) : tensor;
  });
}

// If `lone` holds a single tensor, and `other` is a raster of several tensors of which none has that tensor's name,
// renames the tensor to "image", so that it is compared with the raster's main image.
void name_as_image(TensorList& lone, const Archive& other) {
  if (lone.size() == 1 && row_of(other).is_raster && other.tensors.size() > 1 &&
      other.tensors.find(lone.begin()->name()) == nullptr)
    lone = transformed(lone, [](const Tensor& one) { return one.renamed(tiff::kImageName); });
}

// Some formats cannot store every shape: TIFF stores a matrix as [1, rows, columns], for example. If that explains why
// a tensor of `own` differs in shape from the tensor of the same name in `other`, reshapes it to match.
void take_shapes(TensorList& own, const FormatRow& format, const TensorList& other) {
  if (format.stores_shape_as == nullptr) return;
  own = transformed(own, [&](const Tensor& tensor) {
    const Tensor* match = other.find(tensor.name());
    const bool reshapes = match != nullptr && match->shape() != tensor.shape() && match->size() == tensor.size() &&
                          format.stores_shape_as(match->shape(), tensor.shape());
    return reshapes ? tensor.reshape(match->shape()) : tensor;
  });
}

}  // namespace

Pairing paired(const Archive& a, const Archive& b, const Renaming& renaming, const DiffOptions& options) {
  Pairing pairing{a.tensors, b.tensors};
  TensorList& first = pairing.a;
  TensorList& second = pairing.b;
  PairedSide side_a{a, first, pairing.weight_files_a, &TranslatedKeys::a};
  PairedSide side_b{b, second, pairing.weight_files_b, &TranslatedKeys::b};
  const auto translate = [&](PairedSide& own, const PairedSide& runtime) {
    if (std::optional<TensorList> weights = diffusion::comparable_tensors(own.archive, runtime.archive)) {
      // The user's renaming, if there is one, pairs a diffusion model's tensors instead.
      if (renaming.empty()) own.tensors = std::move(*weights);
    } else if (translates_to(own.archive, runtime.archive)) {
      translate_weights(own, runtime, pairing, options);
    }
  };
  if (!options.raw) translate(side_a, side_b);
  if (!options.raw) translate(side_b, side_a);
  for (PairedSide* side : {&side_a, &side_b}) add_attached_weights(*side, options.exclude, pairing);
  if (!renaming.empty()) {
    const TensorList before = std::exchange(first, renaming.apply(first, options.on_warning));
    auto old = before.begin();
    for (const Tensor& tensor : first) pairing.old_names[tensor.name()].push_back((old++)->name());
  }

  if (first.size() == 1 && second.size() == 1 && (row_of(a).is_nameless || row_of(b).is_nameless)) {
    const std::string name = (row_of(b).is_nameless ? first : second).begin()->name();
    for (TensorList* list : {&first, &second})
      *list = transformed(*list, [&](const Tensor& one) { return one.renamed(name); });
  }
  name_as_image(first, b);
  name_as_image(second, a);
  take_shapes(first, row_of(a), second);
  take_shapes(second, row_of(b), first);
  if (row_of(a).is_raster || row_of(b).is_raster) {
    for (TensorList* list : {&first, &second}) *list = with_boolean_masks(*list);
  }
  return pairing;
}

}  // namespace ferry
