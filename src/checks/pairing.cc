#include "checks/pairing.h"

#include <algorithm>

#include "convert/stages.h"
#include "formats/tiff/parts.h"
#include "io/config_file.h"
#include "models/diffusion/diffusion.h"
#include "models/gguf/llama_quantize.h"
#include "models/native/native.h"
#include "models/vision/tower.h"
#include "tensor/views.h"
#include "transform/filter.h"

namespace ferry {
namespace {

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

// If `source` is a folder with a vision tower, replaces `own` with the tensors of its mmproj.
void translate_tower(const Archive& source, TensorList& own, const models::Context& context, Pairing& pairing) {
  if (is_runtime_model(source)) return;
  models::Model model =
      models::read_folder(source, {.with_tokenizer = tokenizers::has_tokenizer(source.attachments)}, context);
  if (!models::has_known_tower(source, model, context.limits)) return;
  const models::Tower tower = models::read_tower(source, model, context);
  for (const models::Weight& weight : tower.weights) {
    for (const std::string& name : weight.gguf) {
      for (const Tensor& tensor : weight.tensors) pairing.old_names[name].push_back(tensor.name());
    }
  }
  own = models::write_mmproj(tower, model).tensors;
}

// Replaces `own`, the tensors of `source`, with the tensors that a file like `runtime` would store for that model.
// `other` holds the tensors of `runtime`, and some of them may be split to match.
void translate_weights(const Archive& source, TensorList& own, const Archive& runtime, TensorList& other,
                       Pairing& pairing, const WarningHandler& on_warning) {
  const ModelFormat& format = *row_of(runtime).model;
  const Limits limits;
  // Warnings are dropped. They would be about model settings that `format` cannot hold, and only tensors are compared.
  const WarningHandler quiet;
  const models::Context context{source.files.empty() ? "the model" : folder_of_source(source), limits, quiet, true};
  const bool is_native = !is_runtime_model(source) && models::native::is_native(source);
  const Archive folder = is_native ? models::native::as_folder(source, context) : source;
  if (llama_quantize::is_mmproj(runtime.metadata)) return translate_tower(folder, own, context, pairing);
  std::vector<Tensor> unmatched;
  const models::FolderChoice choice{.with_tokenizer = false, .for_gemma_cpp = format.for_gemma_cpp, .like = &other};
  models::Model model = read_partial_model(folder, choice, context, unmatched);
  model.tokenizer.reset();
  std::optional<TensorList> translated = format.comparable_tensors(model, other, context);
  if (!translated) return;
  own = std::move(*translated);
  for (const models::Weight& weight : model.weights) {
    for (const std::string& name : format.tensor_names(weight)) {
      for (const Tensor& tensor : weight.tensors) pairing.old_names[name].push_back(tensor.name());
    }
  }
  if (!format.for_gemma_cpp && models::has_known_tower(folder, model, limits)) {
    warn(on_warning, "only the text model is compared; to check the vision tower, compare the folder with its mmproj");
    std::erase_if(unmatched, [&](const Tensor& one) { return model.tower_tensors.find(one.name()) != nullptr; });
  }
  for (const Tensor& stray : unmatched) {
    if (own.find(stray.name()) == nullptr) own.add(stray);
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

Pairing paired(const Archive& a, const Archive& b, const DiffOptions& options) {
  Pairing pairing{a.tensors, b.tensors};
  TensorList& first = pairing.a;
  TensorList& second = pairing.b;
  const bool renames = !Renaming(options).empty();  // The user's renaming then pairs a diffusion model's tensors.
  const auto translate = [&](const Archive& source, TensorList& own, const Archive& runtime, TensorList& other) {
    if (std::optional<TensorList> weights = diffusion::comparable_tensors(source, runtime)) {
      if (!renames) own = std::move(*weights);
    } else if (translates_to(source, runtime)) {
      translate_weights(source, own, runtime, other, pairing, options.on_warning);
    }
  };
  if (!options.raw) translate(a, first, b, second);
  if (!options.raw) translate(b, second, a, first);
  if (const Renaming renaming(options); !renaming.empty()) {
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
