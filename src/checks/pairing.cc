#include "checks/pairing.h"

#include <algorithm>

#include "convert/model_files.h"
#include "convert/translation.h"
#include "formats/gguf/gguf.h"
#include "formats/numpy/numpy.h"
#include "formats/sbs/sbs.h"
#include "formats/tiff/tiff.h"
#include "models/gemma_cpp/gemma_cpp.h"
#include "models/model.h"
#include "tensor/views.h"
#include "transform/renaming.h"

namespace ferry {
namespace {

template <class Change>
TensorList changed(const TensorList& tensors, Change change) {
  TensorList result;
  for (const Tensor& tensor : tensors) result.add(change(tensor));
  return result;
}

bool is_folder_model(const Archive& archive) {
  return has_attachment(archive.attachments, kConfigFile) && archive.format != gguf::kFormat.name &&
         archive.format != sbs::kFormat.name;
}

// Whether `source` is a model that `convert` would translate on its way to the format of `runtime`.
bool translates_to(const Archive& source, const Archive& runtime) {
  const auto is_shared = [&](const Tensor& tensor) { return runtime.tensors.find(tensor.name()) != nullptr; };
  const bool applies = runtime.format == sbs::kFormat.name
                           ? is_folder_model(source) || is_gguf_model(source)
                           : runtime.format == gguf::kFormat.name && is_folder_model(source);
  return applies && std::ranges::none_of(source.tensors, is_shared);
}

// Without the slots that lack tensors. Only the embedding has to be there.
models::Model read_model(const Archive& source, bool for_gemma_cpp, const models::Context& context,
                         std::vector<Tensor>& strays) {
  if (is_gguf_model(source)) return models::read_gguf(source, context);
  const models::FolderChoice choice{.with_tokenizer = false, .for_gemma_cpp = for_gemma_cpp};
  models::Context lenient = context;
  lenient.unmatched = &strays;
  models::Model model = models::read_folder(source, choice, lenient);
  if (model.parameters[0].tensors.empty()) return models::read_folder(source, choice, context);
  std::erase_if(model.parameters, [&](const models::Parameter& parameter) {
    return parameter.tensors.size() < parameter.tensors_needed(model.hparams);
  });
  return model;
}

// The warnings would be of what the runtime's file cannot hold, which is no matter here.
void translate_weights(const Archive& source, TensorList& own, const Archive& runtime, TensorList& other,
                       Pairing& pairing) {
  const bool to_sbs = runtime.format == sbs::kFormat.name;
  const Limits limits;
  const WarningHandler quiet;
  const models::Context context{source.files.empty() ? "the model" : folder_of_source(source), limits, quiet, true};
  std::vector<Tensor> strays;
  models::Model model = read_model(source, to_sbs, context, strays);
  if (to_sbs && model.recipe->gemma_cpp_models.empty()) return;
  model.tokenizer.reset();
  for (const models::Parameter& parameter : model.parameters) {
    for (const Tensor& tensor : parameter.tensors)
      pairing.old_names[to_sbs ? parameter.sbs_name() : parameter.gguf_name()].push_back(tensor.name());
  }
  if (to_sbs) {
    own = models::write_sbs(model, {}, context).tensors;
    other = gemma_cpp::split_stacked_matrices(other, own);
  } else {
    // Other converters may store a tied head again.
    if (const std::string head(models::common_outer_weights().back().gguf);
        !model.has_head() && other.find(head) != nullptr)
      strays.push_back(model.parameters[0].tensors[0].renamed(head));
    own = models::write_gguf(std::move(model), context).tensors;
  }
  for (const Tensor& stray : strays) {
    if (own.find(stray.name()) == nullptr) own.add(stray);
  }
}

// Writers differ in the value that a raster's mask has for a valid pixel.
TensorList with_boolean_masks(const TensorList& tensors) {
  return changed(tensors, [](const Tensor& tensor) {
    const bool is_mask = tiff::is_mask_name(tensor.name()) && tensor.encoding() == DType::kU8;
    return is_mask ? Tensor(tensor.name(), reinterpreted(tensor.data(), DType::kBool)) : tensor;
  });
}

// Calls a lone array "image", if the other side is a raster of several tensors and has none of its name.
void name_as_image(TensorList& lone, const Archive& other) {
  if (lone.size() == 1 && other.format == tiff::kFormat.name && other.tensors.size() > 1 &&
      other.tensors.find(lone.begin()->name()) == nullptr)
    lone = changed(lone, [](const Tensor& one) { return one.renamed(tiff::kImageName); });
}

// These hold one array, and no name for it.
bool is_nameless(const Archive& archive) {
  return archive.format == numpy::kNpy.name || archive.format == tiff::kFormat.name;
}

// Whether TIFF or SBS has to store a tensor of `shape` under the shape `stored`.
bool stands_for(std::string_view format, const Shape& stored, const Shape& shape) {
  if (element_count(stored) != element_count(shape)) return false;
  if (format == tiff::kFormat.name) return shape.size() == 2 && stored == Shape{1, shape[0], shape[1]};
  return shape.size() != 2 || stored.size() == 1;  // SBS's older files keep no shapes at all.
}

void take_shapes(TensorList& own, std::string_view format, const TensorList& other) {
  if (format != tiff::kFormat.name && format != sbs::kFormat.name) return;
  own = changed(own, [&](const Tensor& tensor) {
    const Tensor* match = other.find(tensor.name());
    const bool reshapes =
        match != nullptr && match->shape() != tensor.shape() && stands_for(format, tensor.shape(), match->shape());
    return reshapes ? tensor.reshape(match->shape()) : tensor;
  });
}

}  // namespace

Pairing paired(const Archive& a, const Archive& b, const DiffOptions& options) {
  Pairing pairing{a.tensors, b.tensors};
  TensorList& first = pairing.a;
  TensorList& second = pairing.b;
  if (!options.raw && translates_to(a, b)) translate_weights(a, first, b, second, pairing);
  if (!options.raw && translates_to(b, a)) translate_weights(b, second, a, first, pairing);
  if (const Renaming renaming(options); !renaming.empty()) {
    const TensorList before = std::exchange(first, renaming.applied_to(first, options.on_warning));
    auto old = before.begin();
    for (const Tensor& tensor : first) pairing.old_names[tensor.name()].push_back((old++)->name());
  }

  if (first.size() == 1 && second.size() == 1 && (is_nameless(a) || is_nameless(b))) {
    const std::string name = (is_nameless(b) ? first : second).begin()->name();
    for (TensorList* list : {&first, &second})
      *list = changed(*list, [&](const Tensor& one) { return one.renamed(name); });
  }
  name_as_image(first, b);
  name_as_image(second, a);
  take_shapes(first, a.format, second);
  take_shapes(second, b.format, first);
  if (a.format == tiff::kFormat.name || b.format == tiff::kFormat.name) {
    for (TensorList* list : {&first, &second}) *list = with_boolean_masks(*list);
  }
  return pairing;
}

}  // namespace ferry
