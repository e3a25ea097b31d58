#include "models/lora/names.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"

namespace ferry::lora {
namespace {

// These wrappers may appear anywhere in a name, since single layers are wrapped too.
constexpr std::string_view kWrappers[] = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module",
                                          "_forward_module"};

// Modules that contain the whole model. A module that is named after the model_type, such as "gpt_neox", counts too.
constexpr std::string_view kContainers[] = {
    "model",  "transformer", "language_model", "text_model", "backbone",   "base_model", "pretrained_model",
    "module", "bert",        "roberta",        "deberta",    "auto_model",
};

constexpr std::string_view kOtherTowers[] = {
    "vision_tower",    "vision_model", "visual",      "multi_modal_projector", "embed_vision",
    "vision_embedder", "mm_projector", "audio_tower", "embed_audio",           "mtp"};

// The substrings of names that transformers or mlx-lm changes on loading. Names are compared after all of these
// replacements, which are made in order.
constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
    {".block_sparse_moe.", ".mlp."},
    {".mlp.input_linear.weight", ".mlp.experts.gate_up_proj"},
    {".mlp.output_linear.weight", ".mlp.experts.down_proj"},
    {".router.layer.", ".router."},
    {".switch_mlp.fc1.", ".experts.up_proj."},
    {".switch_mlp.fc2.", ".experts.down_proj."},
    {".switch_mlp.", ".experts."},
    {".switch_glu.", "."},
    {".w1.", ".gate_proj."},
    {".w2.", ".down_proj."},
    {".w3.", ".up_proj."},
    {".vision_tower.vision_model.", ".vision_tower."},
    {".LayerNorm.gamma", ".LayerNorm.weight"},
    {".LayerNorm.beta", ".LayerNorm.bias"},
    {".embed_out.", ".lm_head."},
};

}  // namespace

std::vector<std::string_view> words_of(std::string_view name) {
  std::vector<std::string_view> words;
  for (size_t start = 0; start <= name.size();) {
    const size_t end = std::min(name.find('.', start), name.size());
    words.push_back(name.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

std::string joined(std::span<const std::string_view> words) {
  std::string name;
  for (const std::string_view word : words) name.append(word).push_back('.');
  if (!name.empty()) name.pop_back();
  return name;
}

std::string without_wrappers(std::string_view name) {
  std::vector<std::string_view> words = words_of(name);
  std::erase_if(words, [](std::string_view word) { return std::ranges::count(kWrappers, word) != 0; });
  std::span<const std::string_view> rest = words;
  while (rest.size() > 2 && (rest[0] == "module" || (rest[0] == "base_model" && rest[1] == "model")))
    rest = rest.subspan(rest[0] == "module" ? 1 : 2);
  return joined(rest);
}

bool is_in_other_tower(std::string_view name) {
  return std::ranges::any_of(words_of(name),
                             [](std::string_view word) { return std::ranges::count(kOtherTowers, word) != 0; });
}

BaseNames::BaseNames(const TensorList& base, std::string_view model_type)
    : model_type_(replace_all(model_type, "-", "_")) {
  for (const Tensor& tensor : base) {
    by_name_.emplace(without_wrappers(tensor.name()), &tensor);
    by_inner_name_[without_containers(tensor.name())].push_back(&tensor);
  }
}

std::string BaseNames::without_containers(std::string_view name) const {
  std::string dotted = '.' + without_wrappers(name);
  for (const auto& [one, other] : kRenamed) {
    if (dotted.find(one) != std::string::npos) dotted = replace_all(dotted, one, other);
  }
  const std::vector<std::string_view> words = words_of(std::string_view(dotted).substr(1));
  std::span<const std::string_view> rest = words;
  while (rest.size() > 1 && (rest[0] == model_type_ || std::ranges::count(kContainers, rest[0]) != 0))
    rest = rest.subspan(1);
  return joined(rest);
}

const Tensor* BaseNames::find(const std::string& name) const {
  if (const auto same = by_name_.find(name); same != by_name_.end()) return same->second;
  const auto alike = by_inner_name_.find(without_containers(name));
  if (alike == by_inner_name_.end()) return nullptr;
  const std::vector<const Tensor*>& tensors = alike->second;
  if (tensors.size() > 1) {
    fail<FormatError>("the adapter's {} may be the model's {} or its {}; give it the name that the model has",
                      quote(name), quote(tensors[0]->name()), quote(tensors[1]->name()));
  }
  return tensors[0];
}

}  // namespace ferry::lora
