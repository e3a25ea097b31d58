#include "models/lora/outline.h"

#include "base/fail.h"
#include "models/classifier.h"
#include "models/hf/reader.h"
#include "models/keys.h"
#include "models/lora/base_model.h"
#include "models/lora/task.h"
#include "tensor/data.h"

namespace ferry::lora {
namespace {

// A family picks among the forms of a weight by the names that a folder has. Each row has the ending of a name in a
// released checkpoint, and that of a name which shows the form that transformers 5 has in memory.
constexpr std::pair<std::string_view, std::string_view> kSignsOfMemoryForms[] = {
    {"block_sparse_moe.gate.weight", "mlp.gate.weight"},
    {"block_sparse_moe.experts.0.w1.weight", "mlp.experts.gate_up_proj"},
    {"router.layer.weight", "router.weight"},
    {"moe.input_linear.weight", "moe.experts.gate_up_proj"},
    {"moe.output_linear.weight", "moe.experts.down_proj"},
    {"experts.0.w1.weight", "experts.gate_up_proj"},
    {"experts.0.gate_proj.weight", "experts.gate_up_proj"},
    {"experts.gate_up_proj", "experts.gate_up_proj"},
    {"experts.0.up_proj.weight", "experts.up_proj"},
    {"experts.0.down_proj.weight", "experts.down_proj"},
};

bool is_headless_class(std::string_view name) { return name.ends_with("Model") && !name.ends_with("LMHeadModel"); }

// Returns the names that the tensors have in a new folder, which has the layout of the family's released models.
TensorList released_names(const models::Model& model, std::string_view body) {
  TensorList names;
  for (const models::Weight& weight : models::list_weights(*model.family, model.config, {}, body).weights)
    names.add(placeholder(weight.folder[0].name, {}));
  return names;
}

models::Model outline_of_config(const Config& whole, std::span<const Attachment> files, const Limits& limits) {
  const WarningHandler quiet;
  const models::Context context{whole.where(), limits, quiet, true};
  const models::Family& family = models::family_of(whole, {}, context);
  models::Model model(family, models::text_config_of(whole));
  models::Keys(model, context, true, nullptr, files).map_all();
  const TensorList released = released_names(model, family.body);
  models::WeightList list = models::list_weights(family, model.config, {.folder = &released}, family.body);
  model.weights = std::move(list.weights);
  const bool is_headless = is_headless_class(class_of(whole)) || models::is_classifier(model.config);
  if (!list.needs_head && (is_headless || model.config.flag("tie_word_embeddings")))
    std::erase_if(model.weights, [](const models::Weight& weight) { return weight.gguf[0] == models::kGgufHead; });
  return model;
}

models::Model outline_of_gguf(const Archive& file, const Limits& limits) {
  std::vector<Tensor> unmatched;
  models::Model model = read_without_tokenizer(file, limits, &unmatched);
  if (model.weights.empty() || model.weights[0].gguf[0] != models::kGgufEmbedding)
    fail<FormatError>("the base's GGUF has no {} that fits its keys", models::kGgufEmbedding);
  return model;
}

// A GGUF names no class, so it has that of the folder which it converts to.
std::string class_of_base(const Config& whole, const models::Model& model) {
  for (const Config* config : {&whole, &model.config.all()}) {
    if (!class_of(*config).empty()) return class_of(*config);
  }
  const models::Family& family = *model.family;
  const bool is_embedder = !family.embedder_class.empty() && model.pooling.gives_vector() && !model.has_head();
  return std::string(is_embedder ? family.embedder_class : family.classes[0]);
}

}  // namespace

Tensor placeholder(std::string name, Shape shape) {
  if (!checked_nbytes(shape, DType::kF32))
    fail<FormatError>("the model's sizes give {} the impossible shape {}", quote(name), format_shape(shape));
  const auto open = [](const ReadContext& /*context*/) -> std::unique_ptr<TensorReader> {
    throw std::logic_error("the translation of an adapter read its base's values");
  };
  return {std::move(name), computed_data(std::move(shape), DType::kF32, open)};
}

Outline::Outline(const Archive& base, const Limits& limits)
    : base_(base),
      whole_(Config::read(base.attachments, kConfigFile, limits)),
      model_(is_gguf() ? outline_of_gguf(base, limits) : outline_of_config(whole_, base.attachments, limits)),
      class_(class_of_base(whole_, model_)) {}

std::string Outline::body_in_memory() const {
  const std::string_view body = model_.family->body;
  const bool is_multimodal = whole_.find("text_config") != nullptr || whole_.find("vision_config") != nullptr ||
                             (class_.ends_with("ForConditionalGeneration") && !body.empty());
  if (is_headless_class(class_)) return is_multimodal ? "language_model." : "";
  if (class_.ends_with("ForCausalLM") && model_.family->generates) return "model.";
  if (!is_multimodal) return std::string(body);
  return class_.starts_with("Llama4") ? "language_model.model." : "model.language_model.";
}

std::vector<models::Weight> Outline::weights_in_memory(const TensorList& like) const {
  const std::string body = body_in_memory();
  TensorList signs;
  for (const Tensor& tensor : released_names(model_, body)) {
    const std::string& name = tensor.name();
    for (const auto& [released, in_memory] : kSignsOfMemoryForms) {
      if (!name.ends_with(released)) continue;
      const std::string sign = name.substr(0, name.size() - released.size()) + std::string(in_memory);
      if (signs.find(sign) == nullptr) signs.add(tensor.renamed(sign));
    }
  }
  return models::list_weights(*model_.family, model_.config, {&signs, is_gguf() ? &base_.tensors : &like}, body)
      .weights;
}

}  // namespace ferry::lora
