#include "models/diffusion/diffusion.h"

#include <algorithm>
#include <set>

#include "encodings/spec.h"
#include "models/diffusion/config.h"
#include "models/diffusion/layouts.h"
#include "models/gguf_keys.h"
#include "tensor/data.h"

namespace ferry::diffusion {
namespace {

// ComfyUI's FP8 files may give scales to layers that they leave unquantized. `open` has decoded all other layers.
constexpr std::string_view kWeightScales[] = {".scale_weight", ".weight_scale"};
constexpr std::string_view kIdleParts[] = {".scale_input", ".input_scale", ".comfy_quant", "scaled_fp8"};

bool ends_with_any(std::string_view name, std::span<const std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

TensorList without_idle_scales(const TensorList& tensors, const Leniency& leniency) {
  TensorList weights;
  for (const Tensor& tensor : tensors) {
    if (ends_with_any(tensor.name(), kIdleParts)) continue;
    if (tensor.encoding() == kUnknownEncoding) tensor.data()->open({});  // This throws, and says why.
    if (!ends_with_any(tensor.name(), kWeightScales)) {
      weights.add(tensor);
    } else if (tensor.size() != 1 || tensor.to_vector<float>()[0] != 1) {
      inexact(leniency, "{} scales a weight that is not quantized, and no loader of a GGUF applies it",
              quote(tensor.name()));
    }
  }
  return weights;
}

void warn_of_other_components(const Detected& model, const TensorList& tensors, const WarningHandler& on_warning) {
  std::set<std::string> components;
  for (const Tensor& tensor : tensors) {
    if (belongs_to(model, tensor.name())) continue;
    const size_t dot = tensor.name().find('.', tensor.name().starts_with(model.prefix) ? model.prefix.size() : 0);
    components.insert(dot == std::string::npos ? tensor.name() : tensor.name().substr(0, dot) + ".*");
  }
  if (components.empty()) return;
  warn(on_warning, "the output holds only the diffusion model, so these are left out: {}",
       quote_some({components.begin(), components.end()}));
}

// Returns the source's config with diffusers' keys, or nothing if it has none that describes the model.
std::optional<Config> config_of(const Detected& model, const Archive& source, const models::Context& context) {
  const std::optional<DiffusersForm>& form = model.architecture->diffusers;
  if (!form || !has_attachment(source.attachments, kConfigFile)) return std::nullopt;
  Config config = Config::read(source.attachments, kConfigFile, context.limits);
  const std::string name = config.text(kClassKey);
  if (std::ranges::count(form->class_names, name) != 0) return config;
  if (!model.has_diffusers_names)
    return form->from_own_config != nullptr ? std::optional(form->from_own_config(config)) : std::nullopt;
  if (!name.empty()) {
    inexact(context, "{} has the {} {}, but the output would be loaded as a {}", printable(config.where()), kClassKey,
            quote(name), form->class_names[0]);
  }
  return config;
}

// Returns the tensors under the names that the GGUF gets. Those are the original ones, unless the model comes from
// diffusers and diffusers could not load them.
const TensorList& with_loadable_names(const Detected& model, const TensorList& own, const TensorList& original,
                                      const WarningHandler& on_warning) {
  const std::optional<DiffusersForm>& form = model.architecture->diffusers;
  const std::string_view obstacle =
      form && form->single_file_obstacle != nullptr ? form->single_file_obstacle(original) : "";
  if (obstacle.empty()) return original;
  warn(on_warning, "diffusers loads this architecture under its original names only if {}, so {}", obstacle,
       model.has_diffusers_names ? "the output keeps diffusers' names, which ComfyUI does not load"
                                 : "it will not load the output");
  return own;
}

// Returns the metadata without the keys that describe the file's format and types.
Metadata descriptive_keys(const Metadata& metadata) {
  Metadata kept;
  for (const auto& [key, value] : metadata) {
    const bool is_structural = key.starts_with("general.") && !gguf_keys::is_description(key);
    if (!is_structural && key != "format" && !key.starts_with("total_") && !key.starts_with("quantize."))
      kept.set(key, value);
  }
  return kept;
}

// llama-quantize drops a leading dimension of 1 unless it is patched to keep it.
TensorList with_leading_axes(const TensorList& tensors) {
  constexpr std::string_view kTables[] = {"pos_embed", ".modulation", ".emb_pos", "scale_shift_table"};
  TensorList result;
  for (const Tensor& tensor : tensors) {
    const Shape& shape = tensor.shape();
    result.add(shape.size() == 2 && ends_with_any(tensor.name(), kTables) ? tensor.reshape({1, shape[0], shape[1]})
                                                                          : tensor);
  }
  return result;
}

// Returns the original names of the tensors that the model lacks, in order.
std::vector<std::string> lacked_by(const Detected& model, const TensorList& tensors) {
  const TensorList own = weights_of(model, tensors);
  if (!model.has_diffusers_names) return missing_tensors(*model.architecture, own);
  return missing_tensors(*model.architecture,
                         to_original(*model.architecture->diffusers, own, {.allow_inexact = true}));
}

}  // namespace

bool keeps_model(const TensorList& before, const TensorList& after) {
  const std::vector<Detected> originals = detect_all(before);
  return std::ranges::any_of(detect_all(after), [&](const Detected& model) {
    const std::vector<std::string> lacked = lacked_by(model, after);
    return std::ranges::any_of(originals, [&](const Detected& original) {
      return std::ranges::includes(lacked_by(original, before), lacked);
    });
  });
}

bool has_diffusers_form(const Archive& file) {
  return file.format == "gguf" && std::ranges::any_of(detect_all(file.tensors), [](const Detected& model) {
           return model.architecture->diffusers.has_value();
         });
}

Archive write_gguf(const Archive& source, const models::Context& context) {
  const Detected model = detect_one(source.tensors);
  const Architecture& architecture = *model.architecture;
  const Leniency leniency = Leniency::of(context);
  const std::optional<Config> config = config_of(model, source, context);
  const TensorList own = without_idle_scales(weights_of(model, source.tensors), leniency);
  const TensorList original = model.has_diffusers_names ? to_original(*architecture.diffusers, own, leniency) : own;
  warn_of_other_components(model, source.tensors, context.on_warning);

  Archive file{.tensors = with_loadable_names(model, own, original, context.on_warning)};
  file.metadata.set(std::string(gguf_keys::kArchitecture), std::string(architecture.name));
  for (const auto& [key, value] : descriptive_keys(source.metadata)) file.metadata.set(key, value);
  if (!config) return file;
  const std::vector<std::string> unusual = record_config(architecture, original, *config, file.metadata, leniency);
  if (!unusual.empty()) {
    warn(context.on_warning, "no loader can infer {}, so only diffusers computes this model, when given its config",
         quote_some(unusual));
  }
  return file;
}

Archive write_folder(const Archive& file, const models::Context& context) {
  const Detected model = detect_one(file.tensors);
  const Architecture& architecture = *model.architecture;
  if (!architecture.diffusers) fail<UnsupportedError>("{} has no form in diffusers; add --raw", architecture.name);
  const Leniency leniency = Leniency::of(context);
  const TensorList own = with_leading_axes(without_idle_scales(weights_of(model, file.tensors), leniency));
  const TensorList original = model.has_diffusers_names ? to_original(*architecture.diffusers, own, leniency) : own;
  warn_of_other_components(model, file.tensors, context.on_warning);

  Archive folder{.tensors = model.has_diffusers_names ? own : to_diffusers(*architecture.diffusers, own, leniency)};
  const Json config = diffusers_config(architecture, original, file.metadata, context.limits, leniency);
  folder.attachments.push_back(json_attachment(kConfigFile, config));
  for (const auto& [key, value] : descriptive_keys(file.metadata)) {
    if (!key.starts_with(fmt::format("{}.", architecture.name))) folder.metadata.set(key, value);
  }
  return folder;
}

std::optional<TensorList> comparable_tensors(const Archive& source, const Archive& other) {
  if (source.format != "gguf" && other.format != "gguf") return std::nullopt;
  const std::vector<Detected> mine = detect_all(source.tensors);
  const std::vector<Detected> theirs = detect_all(other.tensors);
  if (mine.size() != 1 || theirs.size() != 1 || mine[0].architecture != theirs[0].architecture) return std::nullopt;
  const Detected& model = mine[0];
  const bool translates = model.has_diffusers_names && !theirs[0].has_diffusers_names;
  const auto is_shared_component = [&](const Tensor& tensor) {
    return !belongs_to(model, tensor.name()) && other.tensors.find(tensor.name()) != nullptr;
  };
  if (std::ranges::any_of(source.tensors, is_shared_component)) return std::nullopt;
  const Leniency quiet{.allow_inexact = true};
  TensorList own = weights_of(model, source.tensors);
  if (!translates) return own;
  const DiffusersForm& form = *model.architecture->diffusers;
  TensorList original = to_original(form, own, quiet);
  const std::unordered_map<std::string, std::string> names = original_names(form, own);
  for (const Tensor& tensor : own) {
    const auto found = names.find(tensor.name());
    const bool is_translated = found != names.end() && original.find(found->second) != nullptr;
    if (!is_translated && original.find(tensor.name()) == nullptr) original.add(tensor);
  }
  return original;
}

}  // namespace ferry::diffusion
