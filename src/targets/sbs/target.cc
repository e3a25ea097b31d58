#include "targets/sbs/target.h"

#include "base/fail.h"
#include "models/gemma_cpp/gemma_cpp.h"
#include "transform/filter.h"

namespace ferry::sbs {
namespace {

constexpr std::string_view kWrappingKey = "sbs.wrapping";

Tensor with_model_shape(const Tensor& tensor, const ModelConfig& config) {
  const std::optional<Shape> shape = gemma_cpp::shape_of_row(tensor.name(), tensor.shape(), config);
  return shape ? tensor.reshape(*shape) : tensor;
}

// gemma.cpp needs a model config and exact tensor shapes. If `metadata` has no config, this function identifies the
// model from its tensors, and adds that model's built-in config. It then reshapes flat tensors to the config's shapes.
// Returns whether the model is known.
bool arrange(std::vector<Tensor>& tensors, Metadata& metadata, const TypeOptions& options) {
  std::optional<ModelConfig> known =
      config_from_metadata(metadata).layer_configs.empty() ? gemma_cpp::recognize(tensors) : std::nullopt;
  if (known) {
    // gemma.cpp gives the global layers of kGemma3_270M the wrong RoPE base, so the file claims to be kGemma3_1B.
    if (known->model == Model::kGemma3_270M) known->model = Model::kGemma3_1B;
    // The weights do not tell a base model from a chat model. Like gemma.cpp, assume a chat model.
    if (known->wrapping == PromptWrapping::kGemmaPT) known->wrapping = PromptWrapping::kGemmaIT;
    if (known->wrapping == PromptWrapping::kGemmaIT && metadata.find(kWrappingKey) == nullptr) {
      warn(options.on_warning,
           "the source has no config, so it gets that of {}, as tuned for chat; for a base model add --metadata {}=1",
           known->display_name, kWrappingKey);
    }
    for (const auto& [key, value] : to_metadata(*known)) {
      if (metadata.find(key) == nullptr) metadata.set(key, value);
    }
  }
  const ModelConfig config = config_from_metadata(metadata);
  for (Tensor& tensor : tensors) tensor = with_model_shape(tensor, config);
  return config.model != Model::kUnknown;
}

bool may_cast(const Tensor& tensor, const TypeOptions& options) {
  return !gemma_cpp::must_be_f32(tensor.name()) || options.dtype == DType::kF32;
}

// Refuses whatever would keep gemma.cpp from running the result correctly.
void finish(OutputContents& output, const TypeRequest& request, const Assignment* /*quantized*/) {
  std::vector<gemma_cpp::Stored> stored;
  for (const OutputTensor& tensor : output.tensors) {
    const bool is_reencoded = tensor.encoding != tensor.source.encoding();
    stored.push_back({tensor.name(), tensor.encoding, is_reencoded ? 1 : tensor.source.scale(), is_reencoded});
  }
  gemma_cpp::check_compatibility(config_from_metadata(output.metadata), stored, Leniency::of(request.options));
}

// NOLINTBEGIN(performance-unnecessary-value-param): other formats consume the model.
Archive write_model(models::Model model, std::span<const Attachment> files, std::span<const MetadataEdit> /*edits*/,
                    const models::Context& context) {
  return models::write_sbs(model, files, context);
}

std::optional<TensorList> comparable_tensors(models::Model model, TensorList& stored, const models::Context& context) {
  if (!models::gemma_cpp_runs(*model.family)) return std::nullopt;
  TensorList tensors = models::write_sbs(model, {}, context).tensors;
  stored = gemma_cpp::split_stacked_matrices(stored, tensors);
  return tensors;
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace

void restore_known_shapes(Archive& archive) {
  if (archive.tensors.empty() || archive.tensors.begin()->shape().size() != 1) return;
  const std::vector<Tensor> tensors(archive.tensors.begin(), archive.tensors.end());
  const std::optional<ModelConfig> config =
      archive.metadata.empty() ? gemma_cpp::recognize(tensors) : config_from_metadata(archive.metadata);
  if (!config) return;
  archive.tensors =
      transformed(archive.tensors, [&](const Tensor& tensor) { return with_model_shape(tensor, *config); });
}

constexpr Target kTarget{
    .arrange = arrange,
    .quantizer = &kQuantizer,
    .may_cast = may_cast,
    .raster_metadata = RasterMetadata::kNone,
    .finish = finish,
};

constexpr ModelFormat kModelFormat{
    .for_gemma_cpp = true,
    .write = write_model,
    .tensor_names = [](const models::Weight& weight) { return std::vector{models::sbs_name(weight)}; },
    .comparable_tensors = comparable_tensors,
};

}  // namespace ferry::sbs
