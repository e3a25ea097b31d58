// transformers lists most of what sets a layer apart in config.json, and derives a list that is absent from the layers'
// numbers. So the lists are first written out for the whole model, and then lose the items of the pruned layers.
#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "io/config_file.h"
#include "models/families/qwen_multimodal.h"
#include "models/hf/reader.h"
#include "models/native/native.h"
#include "schemes/settings.h"
#include "transform/filter.h"
#include "transform/kept_layers.h"
#include "transform/prune_layers.h"

namespace ferry {
namespace {

constexpr std::string_view kLayerTypes = "layer_types";
constexpr std::string_view kNoRopeLayers = "no_rope_layers";
constexpr std::string_view kFullLayer = "full_attention";
constexpr std::string_view kHybridPattern = "hybrid_override_pattern";

// The keys that have an item for each layer, and those that list layers by their numbers.
constexpr std::string_view kItemLists[] = {kLayerTypes, "layers_block_type", "mlp_layer_types", kNoRopeLayers,
                                           "attn_type_list"};
constexpr std::string_view kNumberLists[] = {"moe_layers", "mlp_only_layers", "full_attn_idxs"};
// The keys that count the first layers of a model.
constexpr std::string_view kLeadingCounts[] = {"first_k_dense_replace", "num_dense_layers", "max_window_layers"};

// The layer_types that a family derives if its config has none: one full layer in each period.
struct DefaultLayerTypes {
  std::string_view model_type;
  uint64_t period;
  std::string_view period_key = {};
  std::string_view other_type = "sliding_attention";
  Phase phase = Phase::kLast;
};

constexpr DefaultLayerTypes kDefaultLayerTypes[] = {
    {"gemma2", 2},
    {"gemma3_text", 6, "sliding_window_pattern"},
    {"gemma4_text", 6},
    {"gemma4_unified_text", 6},
    {"gpt_oss", 2},
    {"modernbert", 3, "global_attn_every_n_layers", "sliding_attention", Phase::kFirst},
    {"olmo3", 4},
    {"qwen3_5_moe_text", 4, "full_attention_interval", "linear_attention"},
    {"qwen3_5_text", 4, "full_attention_interval", "linear_attention"},
    {"qwen3_next", 4, "full_attention_interval", "linear_attention"},
};

Json json_number(uint64_t number) { return json_integer(static_cast<int64_t>(number)); }

Json list_of_flags(const std::vector<bool>& flags, const Json& if_set, const Json& otherwise) {
  Json list = json_array();
  for (const bool flag : flags) list.items.push_back(flag ? if_set : otherwise);
  return list;
}

// Nemotron-H's config need not count its layers, since it lists them.
uint64_t layers_in(const models::Hyperparameters& config, const models::Family& family) {
  if (family.model_type() != "nemotron_h") return config.layers();
  const size_t listed = config.list(kLayerTypes).size();
  return listed != 0 ? listed : config.all().text(kHybridPattern).size();
}

// Finds the changes to the text model's config.
class ConfigPruner {
 public:
  ConfigPruner(models::Hyperparameters config, const models::Family& family, const KeptLayers& kept,
               const StageOptions& options)
      : config_(std::move(config)), model_type_(family.model_type()), kept_(kept), options_(options) {}

  // Returns an object with the members that change.
  Json changes() {
    write_out_defaults();
    check_places();
    check_hybrid();
    update_shared_layers();
    update_lists();
    for (const std::string_view key : kLeadingCounts) {
      if (const uint64_t count = config_.count(key); kept_.count_below(count) != count)
        config_.set_count(key, kept_.count_below(count));
    }
    if (config_.has("num_hidden_layers")) config_.set_count("num_hidden_layers", kept_.new_count());
    return config_.stated();
  }

 private:
  std::vector<bool> pattern(std::string_view period_key, uint64_t period, Phase phase = Phase::kLast) const {
    return every_nth(kept_.old_count(), config_.has(period_key) ? config_.count(period_key) : period, phase);
  }

  void write_out_defaults() {
    const auto* row = std::ranges::find(kDefaultLayerTypes, model_type_, &DefaultLayerTypes::model_type);
    if (row != std::end(kDefaultLayerTypes) && config_.list(kLayerTypes).empty()) {
      std::vector<bool> is_full = pattern(row->period_key, row->period, row->phase);
      if (model_type_.starts_with("gemma4")) is_full.back() = true;
      config_.set_layer_kinds(kLayerTypes, is_full, kFullLayer, row->other_type);
    }
    if ((model_type_ == "smollm3" || model_type_ == "llama4_text") && config_.list(kNoRopeLayers).empty())
      config_.set(kNoRopeLayers, list_of_flags(pattern("no_rope_layer_interval", 4), json_number(0), json_number(1)));
    if (model_type_ == "glm4_moe_lite" && config_.list("mlp_layer_types").empty())
      config_.set_layer_kinds("mlp_layer_types", pattern("", kept_.old_count(), Phase::kFirst), "dense", "sparse");
    if (model_type_ == "llama4_text" && !config_.has("moe_layers")) {
      const std::vector<bool> has_experts = pattern("interleave_moe_layer_step", 1);
      Json numbers = json_array();
      for (uint64_t layer = 0; layer < has_experts.size(); ++layer) {
        if (has_experts[layer]) numbers.items.push_back(json_number(layer));
      }
      config_.set("moe_layers", std::move(numbers));
    }
  }

  std::vector<std::string> layer_types() const {
    std::vector<std::string> types;
    for (const Json& item : config_.list(kLayerTypes)) types.push_back(text_of(&item));
    if (!types.empty()) return types;
    for (const char letter : config_.all().text(kHybridPattern)) types.emplace_back(1, letter);
    return types;
  }

  // Refuses to move layers that transformers treats by their numbers, with no list to say otherwise.
  void check_places() const {
    const auto require_phases = [&](uint64_t period, std::string_view key) {
      if (!kept_.keeps_phases(period))
        inexact(options_, "with the config's {}, transformers treats a layer by its number; prune the last layers",
                key);
    };
    for (const std::string_view key : {"decoder_sparse_step", "moe_layer_freq"})
      require_phases(config_.count(key), key);
    if (config_.flag("scale_attn_by_inverse_layer_idx"))
      require_phases(kept_.old_count(), "scale_attn_by_inverse_layer_idx");
    if (model_type_ == "qwen2_moe" && config_.flag("use_sliding_window") && layer_types().empty())
      require_phases(2, "use_sliding_window");
    if (model_type_ == "modernbert" && !kept_.has(0))
      inexact(options_, "layer 0 of this model is unlike the others, so transformers needs it");
    const std::vector<std::string> left = kept_.pick(layer_types());
    if (model_type_.starts_with("gemma4") && !left.empty() && left.back() != kFullLayer)
      inexact(options_, "transformers gives Gemma 4's last layer full attention, so that must be the last to stay");
  }

  // transformers finds the length of the text from the cache of an attention layer. For Nemotron-H, it starts its
  // search at the first layer, and fails if that has no cache.
  void check_hybrid() const {
    constexpr std::string_view kAttending[] = {kFullLayer, "sliding_attention", "chunked_attention", "attention", "*"};
    constexpr std::string_view kCacheless[] = {"mlp", "moe", "-", "E"};
    const std::vector<std::string> types = layer_types();
    const std::vector<std::string> left = kept_.pick(types);
    const auto attends = [&](const std::string& type) { return std::ranges::count(kAttending, type) != 0; };
    if (std::ranges::any_of(types, attends) && std::ranges::none_of(left, attends))
      inexact(options_, "transformers needs an attention layer in this model, and --prune-layers leaves none");
    if (!kept_.has(0) && !left.empty() && std::ranges::count(kCacheless, left[0]) != 0)
      inexact(options_, "transformers cannot run a model whose first layer is only a feed-forward network");
  }

  // Each of Gemma 4's last layers uses the keys and values of the last unshared layer of its type.
  void update_shared_layers() {
    constexpr std::string_view kKey = "num_kv_shared_layers";
    const std::vector<std::string> types = layer_types();
    const uint64_t shared = config_.count(kKey);
    if (shared == 0 || shared > types.size()) return;
    const uint64_t first = types.size() - shared;
    std::map<std::string, uint64_t> donors;
    for (uint64_t layer = 0; layer < first; ++layer) donors[types[layer]] = layer;
    for (uint64_t layer = first; layer < types.size(); ++layer) {
      const auto donor = donors.find(types[layer]);
      if (!kept_.has(layer) || donor == donors.end() || kept_.has(donor->second)) continue;
      inexact(options_, "layer {} uses the keys and values of layer {}, so that must stay", layer, donor->second);
      break;
    }
    config_.set_count(kKey, kept_.new_count() - kept_.count_below(first));
  }

  void update_lists() {
    const Json before = config_.all().json();
    for (const Json& member : before.items) {
      if (member.kind == Json::Kind::kArray && std::ranges::count(kItemLists, member.key) != 0) {
        config_.set(member.key, json_array(kept_.pick(member.items)));
      } else if (member.kind == Json::Kind::kArray && std::ranges::count(kNumberLists, member.key) != 0) {
        config_.set(member.key, renumbered(member, &Json::text));
      } else if (member.kind == Json::Kind::kObject && member.key == "per_layer_config") {
        config_.set(member.key, renumbered(member, &Json::key));
      } else if (member.kind == Json::Kind::kString && member.key == kHybridPattern) {
        config_.set(member.key, json_text(kept_.pick(member.text)));
      }
    }
  }

  // Drops and renumbers the items of an array or an object. Each item has a layer's number in its `field`.
  Json renumbered(Json list, std::string Json::*field) const {
    for (Json& item : std::exchange(list.items, {})) {
      const std::optional<uint64_t> layer = parse_number<uint64_t>(item.*field);
      if (!layer) config_.refuse(list.key, "made of the numbers of layers");
      item.*field = std::to_string(kept_.count_below(*layer));
      if (kept_.has(*layer)) list.items.push_back(std::move(item));
    }
    return list;
  }

  models::Hyperparameters config_;
  const std::string_view model_type_;
  const KeptLayers& kept_;
  const StageOptions& options_;
};

const models::Family& prunable_family(const Config& whole, const StageOptions& options) {
  try {
    const models::Family& family =
        models::family_of(whole, {}, {whole.where(), options.limits, options.on_warning, options.allow_inexact});
    if (!family.architecture.starts_with("t5")) return family;
  } catch (const UnsupportedError&) {
    fail<UnsupportedError>(
        "{}: --prune-layers does not know how the model_type {} treats its layers; it prunes the models that "
        "tensorferry translates, and GGUF files",
        printable(whole.where()), quote(text_of(whole.find("model_type"))));
  }
  fail<UnsupportedError>("--prune-layers needs one stack of layers, and T5 has an encoder and a decoder");
}

// Returns the text before the layer's number in the names of the text model's layers, such as "model.layers.".
std::string prefix_of_layers(const TensorList& tensors, uint64_t layers) {
  constexpr std::string_view kOtherStacks[] = {"vision", "visual", "audio", "mtp", "projector"};
  std::map<std::string, std::set<uint64_t>> stacks;
  for (const Tensor& tensor : tensors) {
    const std::string& name = tensor.name();
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      const std::string prefix = name.substr(0, dot + 1);
      const std::optional<uint64_t> layer = layer_after(prefix, name);
      if (!layer) continue;
      const auto is_in_prefix = [&](std::string_view word) { return prefix.find(word) != std::string::npos; };
      if (*layer < layers && std::ranges::none_of(kOtherStacks, is_in_prefix)) stacks[prefix].insert(*layer);
      break;
    }
  }
  std::erase_if(stacks, [&](const auto& stack) { return stack.second.size() != layers; });
  if (stacks.size() != 1) {
    fail<UnsupportedError>("--prune-layers needs one stack of the {} that {} counts, and the tensors have {}",
                           count_of(layers, "layer"), kConfigFile, stacks.size());
  }
  return stacks.begin()->first;
}

// Whether a text or a key in the settings names a layer, as "model.layers.3.mlp" and "layers\.[0-3]\." do.
bool names_a_layer(const Json& settings, std::string_view stack) {
  const auto is_in = [&](std::string_view text) {
    const size_t at = text.find(stack);
    return at != std::string_view::npos && std::ranges::any_of(text.substr(at), is_digit);
  };
  return is_in(settings.key) || is_in(settings.text) ||
         std::ranges::any_of(settings.items, [&](const Json& item) { return names_a_layer(item, stack); });
}

void check_quantization_config(const Archive& model, const Config& whole, std::string_view prefix,
                               const StageOptions& options) {
  prefix.remove_suffix(1);
  const std::string_view stack = prefix.substr(prefix.rfind('.') + 1);
  Json settings = json_array();
  for (const std::string_view key : schemes::kSettingsKeys) {
    for (const Config& config : {whole, whole.part("text_config")}) {
      if (const Json* found = config.find(key)) settings.items.push_back(*found);
    }
  }
  for (const std::string_view file : schemes::kSettingsFiles)
    settings.items.push_back(Config::read(model.attachments, file, options.limits).json());
  if (names_a_layer(settings, stack))
    inexact(options, "the quantization config names layers by their old numbers; --dtype bf16 decodes the weights");
}

// Qwen3-VL adds one of a picture's embeddings to the output of each of its first layers.
void check_deepstack(const Config& whole, const KeptLayers& kept, const StageOptions& options) {
  if (whole.find("vision_config") == nullptr) return;
  const uint64_t first = models::qwen::deepstack_mergers(whole.part("vision_config")).size();
  if (kept.count_below(first) != first) {
    inexact(options, "DeepStack adds a picture's embeddings to the first {}, so those must stay",
            count_of(first, "layer"));
  }
}

void replace_attachment(Archive& model, std::string_view name, const Json& contents) {
  *std::ranges::find(model.attachments, name, &Attachment::name) = json_attachment(name, contents);
}

// Returns config.json with the changes. A multimodal model nests its text model's config, and may also repeat it.
Json with_changes(Json whole, const Json& changes) {
  const auto nested = std::ranges::find(whole.items, "text_config", &Json::key);
  const bool is_nested = nested != whole.items.end() && nested->kind == Json::Kind::kObject;
  for (const Json& change : changes.items) {
    if (is_nested) nested->set(change.key, change);
    if (!is_nested || whole.find(change.key) != nullptr) whole.set(change.key, change);
  }
  return whole;
}

}  // namespace

void prune_folder(Archive& model, std::span<const uint32_t> layers, bool stays_quantized, const StageOptions& options) {
  const Config whole = Config::read(model.attachments, kConfigFile, options.limits);
  const models::Family& family = prunable_family(whole, options);
  const models::Hyperparameters config(models::text_config_of(whole), family);
  const KeptLayers kept(layers_in(config, family), layers);
  const std::string prefix = prefix_of_layers(model.tensors, kept.old_count());
  if (stays_quantized) check_quantization_config(model, whole, prefix, options);
  if (family.model_type().starts_with("qwen3_vl")) check_deepstack(whole, kept, options);
  Json changes = ConfigPruner(config, family, kept, options).changes();
  // A config may also have a key under its usual name, which wins over the family's own name.
  for (const auto& [usual, own] : family.aliases) {
    if (changes.find(own) != nullptr && config.all().find(usual) != nullptr) changes.set(usual, *changes.find(own));
  }
  replace_attachment(model, kConfigFile, with_changes(whole.json(), changes));
  if (Config params = Config::read(model.attachments, models::native::kParamsFile, options.limits);
      params.count("n_layers") == kept.old_count()) {
    params.set("n_layers", json_number(kept.new_count()));
    replace_attachment(model, models::native::kParamsFile, params.json());
  }

  // Gemma 4 gives each layer an input of its own, from a part of each of two matrices.
  model.tensors = transformed(model.tensors, [&](const Tensor& tensor) {
    const bool is_embedding = tensor.name().ends_with("embed_tokens_per_layer.weight");
    if (!is_embedding && !tensor.name().ends_with("per_layer_model_projection.weight")) return tensor;
    if (stays_quantized && tensor.scheme())
      fail<UnsupportedError>("quantized tensor {} cannot lose layers; --dtype bf16 decodes it", quote(tensor.name()));
    return kept.pick(tensor, is_embedding ? 1 : 0);
  });
  kept.renumber(model, prefix);
}

}  // namespace ferry
