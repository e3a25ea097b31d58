#include "recipes/lora_changes.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"
#include "recipes/checkpoint_names.h"
#include "tensor/pass.h"
#include "tensor/values.h"

namespace ferry::lora {
namespace {

using recipes::kBody;

constexpr std::string_view kWrapper = "base_model.model.";

struct Ending {
  std::string_view text;
  std::optional<Tensor> Change::*part;
};
constexpr Ending kEndings[] = {
    {".lora_A.weight", &Change::a},
    {".lora_B.weight", &Change::b},
    {".lora_embedding_A", &Change::a},
    {".lora_embedding_B", &Change::b},
    {".lora_magnitude_vector", &Change::magnitudes},
    {".lora_magnitude_vector.weight", &Change::magnitudes},
};

// An adapter has the names that the model had in memory, which may not be those of its file.
std::string name_in(const TensorList& base, const std::string& body, const std::string& name) {
  const std::pair<std::string_view, std::string_view> starts[] = {
      {"", ""},
      {kBody, body},
      {"model.language_model.", body},
      {"language_model.model.", body},
      {"", body},
      {kBody, ""},
      {"transformer.", ""},
      {"model.vision_tower.", "vision_tower.vision_model."},
  };
  for (const auto& [from, to] : starts) {
    if (!name.starts_with(from)) continue;
    const std::string other = std::string(to) + name.substr(from.size());
    for (const std::string& spelled : {other, recipes::with_mixtral_names(other)}) {
      if (base.find(spelled) != nullptr) return spelled;
    }
  }
  return name;
}

}  // namespace

std::map<std::string, Change> changes_in(const TensorList& adapter, const TensorList& base) {
  const std::string body = recipes::body_prefix(base);
  const auto stored_head = std::ranges::find_if(base, recipes::is_head, &Tensor::name);
  const std::string head = stored_head != base.end() ? stored_head->name() : std::string(recipes::kHead);
  std::map<std::string, Change> changes;
  for (const Tensor& tensor : adapter) {
    check_conversion(tensor, DType::kF32);
    std::string name = tensor.name().substr(tensor.name().starts_with(kWrapper) ? kWrapper.size() : 0);
    for (const std::string_view word : {".default", ".modules_to_save"}) name = replace_all(name, word, "");
    const size_t length = name.size();
    for (const std::string_view word : {".base_layer", ".original_module"}) name = replace_all(name, word, "");

    const auto* ending = std::ranges::find_if(kEndings, [&](const Ending& one) { return name.ends_with(one.text); });
    const bool is_whole = ending == std::end(kEndings);
    const std::string module = is_whole ? "" : name.substr(0, name.size() - ending->text.size());
    const std::string weight = name_in(base, body, is_whole ? name : module + ".weight");
    Change& change = changes[recipes::is_head(weight) && base.find(weight) == nullptr ? head : weight];
    std::optional<Tensor>& part = change.*(!is_whole              ? ending->part
                                           : name.size() < length ? &Change::base
                                                                  : &Change::replacement);
    if (part && !same_values(*part, tensor))
      fail<FormatError>("the adapter's {} and {} stand for the same weight", quote(part->name()), quote(tensor.name()));
    part = tensor;
    if (!is_whole) change.module = module;
    change.is_embedding = change.is_embedding || name.find(".lora_embedding_") != std::string::npos;
  }
  return changes;
}

}  // namespace ferry::lora
