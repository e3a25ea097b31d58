#include "models/diffusion/detection.h"

#include <algorithm>

#include "base/fail.h"

namespace ferry::diffusion {
namespace {

// A prefix is made of these words. Under any other, the model is only a part of a larger one.
constexpr std::string_view kWrapperWords[] = {
    "model", "diffusion_model", "net", "module",        "state_dict", "transformer",         "unet",
    "dit",   "generator",       "ema", "generator_ema", "_orig_mod",  "_fsdp_wrapped_module"};

constexpr std::string_view kOtherComponents[] = {"vae.", "first_stage_model.", "text_encoders.", "cond_stage_model.",
                                                 "conditioner."};

bool is_wrapper_prefix(std::string_view prefix) {
  for (size_t dot = 0; (dot = prefix.find('.')) != std::string_view::npos; prefix.remove_prefix(dot + 1)) {
    if (std::ranges::count(kWrapperWords, prefix.substr(0, dot)) == 0) return false;
  }
  return prefix.empty();
}

// Returns the prefix under which `tensors` have all the markers, if `name` is the first of those markers.
std::optional<std::string> prefix_of_markers(const TensorList& tensors, const std::string& name, const Names& markers) {
  if (!name.ends_with(markers[0])) return std::nullopt;
  const std::string prefix = name.substr(0, name.size() - markers[0].size());
  const auto exists = [&](std::string_view marker) { return tensors.find(prefix + std::string(marker)) != nullptr; };
  return is_wrapper_prefix(prefix) && std::ranges::all_of(markers, exists) ? std::optional(prefix) : std::nullopt;
}

// A ControlNet has copies of its model's first blocks, and layers of its own.
bool is_controlnet(const TensorList& tensors, const std::string& prefix) {
  return std::ranges::any_of(tensors, [&](const Tensor& tensor) {
    return tensor.name().starts_with(prefix + "controlnet_") || tensor.name().starts_with(prefix + "input_hint_block");
  });
}

std::string with_original_ending(std::string name, const Architecture& architecture) {
  for (const auto& [other, original] : architecture.other_endings) {
    if (name.ends_with(other)) name.replace(name.size() - other.size(), other.size(), original);
  }
  return name;
}

}  // namespace

std::vector<Detected> detect_all(const TensorList& tensors) {
  constexpr size_t kEnough = 4;  // Two are an error already.
  std::vector<Detected> found;
  size_t candidates = 0;
  const auto look_for = [&](const Architecture& architecture, const Names& markers, bool has_diffusers_names) {
    for (const Tensor& tensor : tensors) {
      const std::optional<std::string> prefix = prefix_of_markers(tensors, tensor.name(), markers);
      if (!prefix || std::ranges::count(found, *prefix, &Detected::prefix) != 0) continue;
      if (++candidates > kEnough) return;
      if (!is_controlnet(tensors, *prefix)) found.push_back({&architecture, *prefix, has_diffusers_names});
    }
  };
  for (const Architecture& architecture : all_architectures()) {
    look_for(architecture, architecture.markers, false);
    if (architecture.diffusers) look_for(architecture, architecture.diffusers->markers, true);
  }
  return found;
}

Detected detect_one(const TensorList& tensors) {
  const std::vector<Detected> found = detect_all(tensors);
  if (found.empty())
    fail<Error>("after the renaming, no loader would know the diffusion model; --raw moves the tensors as they are");
  if (found.size() > 1) {
    fail<Error>("the source holds several diffusion models, under {} and {}; choose one with --include or --exclude",
                quote(found[0].prefix), quote(found[1].prefix));
  }
  return found[0];
}

bool belongs_to(const Detected& model, std::string_view name) {
  if (!name.starts_with(model.prefix)) return false;
  name.remove_prefix(model.prefix.size());
  return std::ranges::none_of(kOtherComponents, [&](std::string_view other) { return name.starts_with(other); });
}

TensorList weights_of(const Detected& model, const TensorList& tensors) {
  TensorList weights;
  for (const Tensor& tensor : tensors) {
    if (!belongs_to(model, tensor.name()) || is_listed(model.architecture->ignored, tensor.name())) continue;
    std::string name = with_original_ending(tensor.name().substr(model.prefix.size()), *model.architecture);
    if (weights.find(name) != nullptr) fail<FormatError>("the model has two tensors for {}", quote(name));
    weights.add(tensor.renamed(std::move(name)));
  }
  return weights;
}

}  // namespace ferry::diffusion
