#include "targets/sbs/models.h"

#include "base/fail.h"
#include "models/gemma_cpp/gemma_cpp.h"

namespace ferry {
namespace {

constexpr std::string_view kWrappingKey = "sbs.wrapping";

void give_shapes(std::vector<Tensor>& tensors, const sbs::ModelConfig& config) {
  for (Tensor& tensor : tensors) {
    if (auto shape = gemma_cpp::shape_of_row(tensor.name(), tensor.shape(), config)) tensor = tensor.reshape(*shape);
  }
}

}  // namespace

bool is_sbs_model(const Metadata& metadata) {
  return sbs::config_from_metadata(metadata).model != sbs::Model::kUnknown;
}

void restore_sbs_shapes(Archive& archive) {
  if (archive.tensors.empty() || archive.tensors.begin()->shape().size() != 1) return;
  std::vector<Tensor> tensors(archive.tensors.begin(), archive.tensors.end());
  const std::optional<sbs::ModelConfig> config =
      archive.metadata.empty() ? gemma_cpp::recognize(tensors) : sbs::config_from_metadata(archive.metadata);
  if (!config) return;
  give_shapes(tensors, *config);
  archive.tensors = {};
  for (Tensor& tensor : tensors) archive.tensors.add(std::move(tensor));
}

void complete_sbs_model(std::vector<Tensor>& tensors, Metadata& metadata, const WarningHandler& on_warning) {
  std::optional<sbs::ModelConfig> known =
      sbs::config_from_metadata(metadata).layer_configs.empty() ? gemma_cpp::recognize(tensors) : std::nullopt;
  if (known) {
    // Under its own number, gemma.cpp would give the 270M's global layers the wrong RoPE base.
    if (known->model == sbs::Model::kGemma3_270M) known->model = sbs::Model::kGemma3_1B;
    // The weights do not tell, and gemma.cpp assumes the same.
    if (known->wrapping == sbs::PromptWrapping::kGemmaPT) known->wrapping = sbs::PromptWrapping::kGemmaIT;
    if (known->wrapping == sbs::PromptWrapping::kGemmaIT && metadata.find(kWrappingKey) == nullptr) {
      warn(on_warning,
           "the source has no config, so it gets that of {}, as tuned for chat; for a base model add --metadata {}=1",
           known->display_name, kWrappingKey);
    }
    for (const auto& [key, value] : sbs::to_metadata(*known)) {
      if (metadata.find(key) == nullptr) metadata.set(key, value);
    }
  }
  give_shapes(tensors, sbs::config_from_metadata(metadata));
}

void check_sbs_model(std::span<const OutputTensor> tensors, const Metadata& metadata, const Leniency& leniency) {
  std::vector<gemma_cpp::Stored> stored;
  for (const OutputTensor& tensor : tensors) {
    const bool is_reencoded = tensor.encoding != tensor.source.encoding();
    stored.push_back({tensor.name(), tensor.encoding, is_reencoded ? 1 : tensor.source.scale(), is_reencoded});
  }
  gemma_cpp::check_compatibility(sbs::config_from_metadata(metadata), stored, leniency);
}

}  // namespace ferry
