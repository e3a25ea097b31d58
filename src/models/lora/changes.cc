// Groups an adapter's tensors by the base weight that each one changes. A tensor's name is a module's name and a marker
// such as "lora_A", with words that PEFT's wrappers added in between. A tensor with no marker is a full copy of a
// weight, and not an update to it.
#include "models/lora/changes.h"

#include <algorithm>

#include "base/fail.h"
#include "models/checkpoint_names.h"
#include "tensor/pass.h"
#include "tensor/transposed.h"
#include "tensor/values.h"

namespace ferry::lora {
namespace {

using Part = std::optional<Tensor> Change::*;

// A word that follows the module's name in a tensor's name, and the member of Change in which such a tensor goes.
struct Marker {
  std::string_view word;
  Part part;
};
constexpr Marker kPeftMarkers[] = {
    {"lora_A", &Change::a},
    {"lora_B", &Change::b},
    {"lora_embedding_A", &Change::a},
    {"lora_embedding_B", &Change::b},
    {"lora_magnitude_vector", &Change::magnitudes},
    {"trainable_tokens_delta", &Change::tokens},
};
constexpr Marker kMlxMarkers[] = {{"lora_a", &Change::a}, {"lora_b", &Change::b}, {"m", &Change::magnitudes}};

constexpr std::string_view kUsualAdapter = "default";

// The parsed name of one of the adapter's tensors.
struct Entry {
  std::string module;  // Empty if the tensor is a full copy of a weight.
  std::string weight;  // The weight that the tensor changes, as the adapter names it.
  Part part = &Change::replacement;
  bool is_embedding = false;
  bool is_wrapped = false;  // The module lies inside another that PEFT adapts.
};

class NameReader {
 public:
  // Finds the adapter's name, which follows each marker in a raw state dict. PEFT's save_pretrained leaves it out.
  NameReader(const TensorList& adapter, bool is_mlx) : is_mlx_(is_mlx) {
    for (const Tensor& tensor : adapter) {
      const std::vector<std::string_view> words = words_of(tensor.name());
      const size_t at = find_marker(words).second;
      if (at + 1 >= words.size() || words[at + 1] == "weight" || words[at + 1] == "bias") continue;
      if (!adapter_.empty() && adapter_ != words[at + 1]) {
        fail<FormatError>("the file holds several adapters, such as {} and {}; save one with PEFT's save_pretrained",
                          quote(adapter_), quote(words[at + 1]));
      }
      adapter_ = words[at + 1];
    }
  }

  Entry read(const std::string& stored_name) const {
    const std::string name = without_wrappers(stored_name);
    std::vector<std::string_view> words;
    size_t depth = 0;
    std::string_view last;
    for (const std::string_view word : words_of(name)) {
      const bool wraps_base = word == "base_layer" || word == "original_module";
      const bool names_adapter = last == "modules_to_save" && (word == adapter_ || word == kUsualAdapter);
      if (!wraps_base && !names_adapter && word != "modules_to_save" && word != "token_adapter") words.push_back(word);
      depth += wraps_base ? 1 : 0;
      last = word;
    }
    const auto [marker, at] = find_marker(words);
    if (marker == nullptr) return {"", joined(words), depth != 0 ? &Change::base : &Change::replacement};
    const std::string module = joined(std::span(words).first(at));
    if (marker->part == &Change::b && words.back() == "bias") return {module, module + ".bias", &Change::bias};
    // PEFT wraps stacked experts once for each of their parameters, such as gate_up_proj and down_proj. Only the number
    // of "base_layer" words in the names tells those updates apart, so these words are kept.
    std::string weight = module;
    for (size_t i = 0; i < depth && module.ends_with("experts"); ++i) weight += ".base_layer";
    return {module, weight + ".weight", marker->part, marker->word.starts_with("lora_embedding"), depth != 0};
  }

 private:
  // Returns the marker and its index in `words`, or null and the number of words.
  std::pair<const Marker*, size_t> find_marker(std::span<const std::string_view> words) const {
    const std::span<const Marker> markers = is_mlx_ ? std::span<const Marker>(kMlxMarkers) : kPeftMarkers;
    const size_t most_after = is_mlx_ ? 0 : 2;
    for (size_t after = 0; after <= most_after && after + 1 < words.size(); ++after) {
      const size_t at = words.size() - 1 - after;
      if (const auto found = std::ranges::find(markers, words[at], &Marker::word); found != markers.end())
        return {&*found, at};
    }
    return {nullptr, words.size()};
  }

  bool is_mlx_;
  std::string adapter_;
};

std::string name_in(const BaseNames& base, const Entry& entry) {
  const Tensor* found = base.find(entry.weight);
  if (found == nullptr && (entry.part == &Change::a || entry.part == &Change::b))
    found = base.find(entry.module + ".in_proj_weight");
  if (found != nullptr) return found->name();
  return models::is_head(entry.weight) ? std::string(models::kHead) : entry.weight;
}

}  // namespace

Changes changes_in(const TensorList& adapter, const AdapterConfig& settings, const BaseNames& base) {
  const NameReader reader(adapter, settings.is_mlx());
  Changes changes;
  for (const Tensor& stored : adapter) {
    check_conversion(stored, DType::kF32);
    const Entry entry = reader.read(stored.name());
    // MLX stores [in, rank] and [rank, out], the transposes of PEFT's factors, except for experts.
    const bool swaps = settings.is_mlx() && !entry.module.empty() && stored.shape().size() == 2;
    const Tensor tensor = swaps ? transposed(stored) : stored;
    Change& change = changes[name_in(base, entry)];
    std::optional<Tensor>& part = change.*entry.part;
    if (part && !same_values(*part, tensor))
      fail<FormatError>("the adapter's {} and {} stand for the same weight", quote(part->name()), quote(tensor.name()));
    part = tensor;
    if (!entry.module.empty()) change.module = entry.module;
    change.is_embedding = change.is_embedding || entry.is_embedding;
    if (entry.is_wrapped && entry.module.ends_with(".out_proj")) change.is_attention_output = true;
  }
  for (auto& [name, change] : changes) {
    if (!change.bias) continue;
    const auto weight = changes.find(name_in(base, {change.module, change.module + ".weight"}));
    if (weight != changes.end() && weight->second.a && !weight->second.a->shape().empty())
      change.rank = weight->second.a->shape()[0];
  }
  return changes;
}

void refuse_lacking(const std::vector<std::string>& names) {
  fail<FormatError>("the adapter changes tensors that the model lacks: {}; is this its base model?", quote_some(names));
}

}  // namespace ferry::lora
