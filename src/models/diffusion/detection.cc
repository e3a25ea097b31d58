#include "models/diffusion/detection.h"

#include <algorithm>
#include <map>

#include "base/fail.h"

namespace ferry::diffusion {
namespace {

// A prefix is made of these words. Under any other, the model is only a part of a larger one.
constexpr std::string_view kWrapperWords[] = {
    "model", "diffusion_model", "net", "module",        "state_dict", "transformer",         "unet",
    "dit",   "generator",       "ema", "generator_ema", "_orig_mod",  "_fsdp_wrapped_module"};

constexpr std::string_view kOtherComponents[] = {"vae.", "first_stage_model.", "text_encoders.", "cond_stage_model.",
                                                 "conditioner."};

// Returns the wrapper words at the start of a name, with their dots.
std::string_view wrapper_prefix(std::string_view name) {
  size_t end = 0;
  for (size_t dot = 0; (dot = name.find('.', end)) != std::string_view::npos; end = dot + 1) {
    if (std::ranges::count(kWrapperWords, name.substr(end, dot - end)) == 0) break;
  }
  return name.substr(0, end);
}

// Returns the prefixes under which a model may lie. A ControlNet's is not among them: it has copies of its model's
// first blocks, but also layers of its own.
std::vector<std::string_view> candidate_prefixes(const TensorList& tensors) {
  std::map<std::string_view, bool> is_controlnet;
  for (const Tensor& tensor : tensors) {
    const std::string_view prefix = wrapper_prefix(tensor.name());
    const std::string_view rest = std::string_view(tensor.name()).substr(prefix.size());
    is_controlnet[prefix] |= rest.starts_with("controlnet_") || rest.starts_with("input_hint_block");
  }
  std::vector<std::string_view> prefixes;
  for (const auto& [prefix, is_left_out] : is_controlnet) {
    if (!is_left_out) prefixes.push_back(prefix);
  }
  return prefixes;
}

std::optional<Detected> detect_under(const std::string& prefix, const TensorList& tensors) {
  const auto exists = [&](std::string_view marker) { return tensors.find(prefix + std::string(marker)) != nullptr; };
  for (const Architecture& architecture : all_architectures()) {
    if (std::ranges::all_of(architecture.markers, exists)) return Detected{&architecture, prefix, false};
    if (architecture.diffusers && std::ranges::all_of(architecture.diffusers->markers, exists))
      return Detected{&architecture, prefix, true};
  }
  return std::nullopt;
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
  for (const std::string_view prefix : candidate_prefixes(tensors)) {
    if (std::optional<Detected> model = detect_under(std::string(prefix), tensors)) found.push_back(std::move(*model));
    if (found.size() == kEnough) break;
  }
  return found;
}

Detected detect_one(const TensorList& tensors) {
  const std::vector<Detected> found = detect_all(tensors);
  if (found.empty())
    fail<Error>("the output would lack tensors by which a loader knows the model; --raw moves the tensors as they are");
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
