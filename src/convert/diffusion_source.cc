// The parts of the stages that are about diffusion models.
#include <algorithm>

#include "base/fail.h"
#include "convert/conversion.h"
#include "convert/stages.h"
#include "io/paths.h"
#include "models/diffusion/diffusion.h"
#include "open/folder.h"
#include "remote/locate.h"
#include "tensorferry/detail/frontend.h"
#include "transform/filter.h"

namespace ferry {
namespace {

Place weights_place(const Archive& source, const SourceOptions& options) {
  return remote::locate(source.files[0], {.limits = options.limits, .poll = options.poll});
}

}  // namespace

void take_from_pipeline(Archive& source, bool to_gguf, const SourceOptions& options) {
  if (source.files.empty() || !has_attachment(source.attachments, kPipelineFile)) return;
  // The attachment is the pipeline's if it does not lie beside the weights.
  const std::string folder = folder_of_source(source);
  if (!folder.ends_with(kTransformerFolder) || (weights_place(source, options).parent() / kPipelineFile).is_file())
    return;
  if (!to_gguf) {
    fail<Error>("the folder holds a pipeline of several models; give the subfolder of one, such as {}",
                quote(without_secrets(folder)));
  }
  warn(options.on_warning, "the output holds only the pipeline's {}; its VAE and text encoders are left out",
       kTransformerFolder);
  source.attachments.clear();
  source.unread_files.clear();
  attach_diffusers_config(source, options);
}

bool selects_diffusion_model(const Archive& source, const SourceOptions& options) {
  if (options.raw || options.parts) return false;
  const std::vector<diffusion::Detected> models = diffusion::detect_all(source.tensors);
  if (models.empty() || (options.include.empty() && options.exclude.empty())) return !models.empty();
  NameFilter filter(options.include, options.exclude);
  TensorList selected;
  for (const Tensor& tensor : source.tensors) {
    if (filter.selects(tensor.name())) selected.add(tensor);
  }
  if (!options.include.empty()) return diffusion::keeps_model(source.tensors, selected);
  return std::ranges::any_of(selected, [&](const Tensor& tensor) {
    return std::ranges::any_of(models, [&](const auto& model) { return diffusion::belongs_to(model, tensor.name()); });
  });
}

void attach_diffusers_config(Archive& source, const SourceOptions& options) {
  if (source.files.empty() || !source.attachments.empty()) return;
  const Place file = weights_place(source, options);
  const Place config = file.parent() / kConfigFile;
  if (file.file_name().starts_with("diffusion_pytorch_model") && config.is_file())
    source.attachments.push_back({std::string(kConfigFile), opener_of(config)});
}

void refuse_split_diffusion_model(const Plan& plan, const Route& route, const PlanOptions& options) {
  if (route.writes_diffusion_gguf && plan.files.size() > plan.attachment_count + 1)
    inexact(options, "ComfyUI-GGUF and diffusers load no split GGUF; leave out --max-shard-size");
}

}  // namespace ferry
