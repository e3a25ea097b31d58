// The released configs give the full layers' sizes as global_head_dim and num_global_key_value_heads. Newer versions of
// transformers read those too, but save per_layer_config in their place. Both are brought to the released form here.
#include "models/families/gemma4_attention.h"

#include <algorithm>
#include <cmath>

#include "models/decoder.h"

namespace ferry::models::gemma4 {
namespace {

constexpr std::string_view kGlobalKvHeads = "num_global_key_value_heads";
constexpr std::string_view kPerLayer = "per_layer_config";
constexpr std::string_view kShareKey = "partial_rotary_factor";

// transformers takes these parameters if the config has none.
constexpr std::string_view kDefaultRope = R"({"sliding_attention": {"rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})";

// llama.cpp's converter stops a pair of dimensions from rotating by dividing its frequency by this factor.
constexpr float kUnrotated = 1e30F;

Windows layer_types_to_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  Windows windows{keys.size("sliding_window", kWindowKey), sliding_layers(config.layers(), 6)};
  if (config.has("layer_types")) {
    const std::vector<size_t> kinds = config.layer_kinds("layer_types", {"full_attention", "sliding_attention"});
    windows.slides.assign(kinds.begin(), kinds.end());
  }
  windows.slides.back() = false;  // transformers gives the last layer full attention, whatever the config says.
  keys.set(kWindowPatternKey, windows.slides);
  if (!windows.has_layer(true)) inexact(keys, "llama.cpp cannot run a Gemma 4 that has no sliding layer");
  return windows;
}

Windows layer_types_from_gguf(Keys& keys) {
  const Value* pattern = keys.find(kWindowPatternKey);
  const auto* flags = pattern != nullptr ? pattern->get_if<std::vector<bool>>() : nullptr;
  if (pattern == nullptr || (flags != nullptr && flags->size() != keys.config().layers()))
    fail<FormatError>("metadata key {} needs an item for each layer", quote(keys.full_name(kWindowPatternKey)));
  Windows windows{keys.get_size(kWindowKey), flags != nullptr ? *flags : std::vector<bool>()};
  if (flags == nullptr) {
    for (const uint64_t item : keys.get_per_layer(kWindowPatternKey, keys.config().layers()))
      windows.slides.push_back(item != 0);
  }
  if (windows.slides.back()) inexact(keys, "the last layer slides, and transformers gives it full attention");
  return windows;
}

// Returns the index of the first layer of one type. If there is none, it returns that of the last layer.
size_t first_layer(const Windows& windows, bool slides) {
  return static_cast<size_t>(std::find(windows.slides.begin(), windows.slides.end() - 1, slides) -
                             windows.slides.begin());
}

// Returns each layer's heads, with the changes that per_layer_config makes.
std::vector<Heads> heads_by_layer(const Keys& keys) {
  const Hyperparameters& config = keys.config();
  std::vector<Heads> layers(config.layers(), heads_of(config, true));
  const Config all = config.all().part(kPerLayer);
  for (const Json& entry : all.json().items) {
    const uint64_t index = parse_number<uint64_t>(entry.key).value_or(layers.size());
    if (index >= layers.size()) config.refuse(kPerLayer, "an object whose keys are numbers of layers");
    const Config changes = all.part(entry.key);
    layers[index] = {changes.count("head_dim").value_or(layers[index].head_dim),
                     changes.count("num_key_value_heads").value_or(layers[index].kv_heads)};
    for (const Json& change : changes.json().items) {
      const Json* usual = config.all().find(change.key);
      const bool is_same = usual != nullptr ? usual->dump() == change.dump() : change.dump() == "[]";
      if (!is_same && change.key != "head_dim" && change.key != "num_key_value_heads")
        inexact(keys, "GGUF cannot hold the {} that {} gives layer {}", quote(change.key), kPerLayer, index);
    }
  }
  return layers;
}

void set_heads(Hyperparameters& config, Heads sliding, Heads full) {
  config.set_count("head_dim", sliding.head_dim);
  config.set_count("num_key_value_heads", sliding.kv_heads);
  config.set_count("global_head_dim", full.head_dim);
  config.set_count(kGlobalKvHeads, full.kv_heads);
}

void heads_from_config(const Keys& keys, const Windows& windows) {
  Hyperparameters& config = keys.config();
  if (!config.has(kPerLayer) && config.all().json().find(kPerLayer) == nullptr) {
    // transformers ignores the full layers' own count unless their keys serve as their values.
    if (!config.flag("attention_k_eq_v") || !config.has(kGlobalKvHeads))
      config.set_count(kGlobalKvHeads, config.size("num_key_value_heads"));
    return;
  }
  const std::vector<Heads> layers = heads_by_layer(keys);
  const Heads sliding = layers[first_layer(windows, true)];
  const Heads full = layers[first_layer(windows, false)];
  for (size_t i = 0; i < layers.size(); ++i)
    config.require(layers[i] == (windows.slides[i] ? sliding : full), "layers of one type whose heads differ");
  set_heads(config, sliding, full);
}

void heads_from_gguf(Keys& keys, const Windows& windows) {
  Hyperparameters& config = keys.config();
  const std::vector<uint64_t> kv_heads =
      keys.get_per_layer("attention.head_count_kv", config.layers(), config.size("num_attention_heads"));
  const Heads sliding{keys.get_size("attention.key_length_swa"), kv_heads[first_layer(windows, true)]};
  const Heads full{keys.get_size("attention.key_length"), kv_heads[first_layer(windows, false)]};
  set_heads(config, sliding, full);
  const bool keys_are_values =
      keys.find_tensor(fmt::format("blk.{}.attn_v.weight", first_layer(windows, false))) == nullptr;
  config.set("attention_k_eq_v", json_flag(keys_are_values));
  if (keys_are_values || full.kv_heads == sliding.kv_heads) return;
  // Only the newer form can give the full layers their own count while they have their own values.
  Json changes = json_object();
  for (size_t i = 0; i < windows.slides.size(); ++i) {
    if (windows.slides[i]) continue;
    changes.set(std::to_string(i), json_object({{"head_dim", *config.find("global_head_dim")},
                                                {"num_key_value_heads", *config.find(kGlobalKvHeads)}}));
  }
  config.set(kPerLayer, std::move(changes));
}

void head_keys(Keys& keys, const Windows& windows) {
  const Hyperparameters& config = keys.config();
  const uint64_t heads = keys.size("num_attention_heads", "attention.head_count");
  keys.to_gguf() ? heads_from_config(keys, windows) : heads_from_gguf(keys, windows);
  for (const bool slides : {false, true}) {
    const auto [head_dim, kv_heads] = heads_of(config, slides);
    check_kv_heads(config, kv_heads);
    check_head_dim(config, head_dim);
    for (const std::string_view key : {"attention.key_length", "attention.value_length", "rope.dimension_count"})
      keys.derived(fmt::format("{}{}", key, slides ? "_swa" : ""), head_dim, config.size("global_head_dim"));
  }
  std::vector<uint64_t> kv_heads;
  for (const bool slides : windows.slides) kv_heads.push_back(heads_of(config, slides).kv_heads);
  derived_per_layer(keys, "attention.head_count_kv", kv_heads, heads);
}

// transformers gives a shared layer the keys and values of the last unshared layer of its type. llama.cpp assumes that
// the last unshared layer is full, and that the one before it slides.
void shared_layers(Keys& keys, const Windows& windows) {
  const Hyperparameters& config = keys.config();
  const uint64_t shared = keys.count("num_kv_shared_layers", "attention.shared_kv_layers");
  config.require(shared < config.layers(), fmt::format("{} shared layers, of {}", shared, config.layers()));
  const uint64_t first = first_shared_layer(config);
  const std::vector<bool>& slides = windows.slides;
  const bool shares_sliding = std::count(slides.begin() + static_cast<ptrdiff_t>(first), slides.end(), true) != 0;
  if (shared != 0 && (slides[first - 1] || (shares_sliding && (first < 2 || !slides[first - 2])))) {
    inexact(keys,
            "llama.cpp shares the keys and values of other layers than transformers does, unless the last two "
            "unshared layers are a sliding one and then a full one");
  }
}

// A proportional RoPE has the frequencies of a whole head, but rotates only the first pairs of dimensions.
Rope proportional_rope(const Hyperparameters& config, uint64_t pairs) {
  const Config parameters = rope_parameters(config);
  const double share = rotary_share(config);
  const float factor = parameters.real("factor").value_or(1);
  Rope rope{.theta = parameters.real("rope_theta").value_or(config.real("rope_theta"))};
  if (rope.theta <= 0) parameters.refuse("rope_theta", "above 0");
  if (factor <= 0) parameters.refuse("factor", "above 0");
  if (share < 0 || share > 1) parameters.refuse(kShareKey, "from 0 to 1");
  rope.freq_factors.assign(static_cast<size_t>(share * static_cast<double>(pairs)), factor);
  rope.freq_factors.resize(pairs, kUnrotated);
  return rope;
}

// llama.cpp needs the tensor of frequency factors, and applies it only to the full layers, so it holds any scaling.
void rope_parameters_to_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (!config.has("rope_parameters")) config.set("rope_parameters", parse_json(kDefaultRope, "rope_parameters", {}));
  const uint64_t head_dim = config.size("global_head_dim");
  const std::string type = rope_type(rope_parameters(config));
  Rope rope =
      type == "proportional" ? proportional_rope(config, head_dim / 2) : rope_from_config(config, head_dim, keys);
  if (rope.scaling == Rope::Scaling::kYarn) {
    rope.attention_factor *= yarn_attention_factor(rope.factor);
    rope.freq_factors = yarn_factors(rope, head_dim / 2);
  }
  if (std::abs(rope.attention_factor - 1) > 1e-6F)
    inexact(keys, "llama.cpp cannot apply the RoPE's attention_factor to the full layers alone, and runs with none");
  if (type != "proportional" && !type.empty() && rotary_share(config) != 1)
    inexact(keys, "GGUF holds {} only with the RoPE type proportional", kShareKey);
  rope.freq_factors.resize(head_dim / 2, rope.factor);
  keys.set("rope.freq_base", rope.theta);
  keys.set_vector(kRopeFreqsName, rope.freq_factors);
  const std::optional<float> local_base = local_base_freq_from_config(config, keys);
  if (!local_base && !config.has("rope_theta")) config.refuse("rope_parameters", "given for each type of layer");
  keys.set("rope.freq_base_swa", local_base ? *local_base : config.positive("rope_theta"));
}

Json full_rope_parameters(const Rope& rope, const Hyperparameters& config) {
  const std::vector<float>& factors = rope.freq_factors;
  const auto is_unrotated = [](float factor) { return factor >= std::sqrt(kUnrotated); };
  const auto end = std::ranges::find_if(factors, is_unrotated);
  if (!std::all_of(end, factors.end(), is_unrotated) ||
      std::count(factors.begin(), end, factors[0]) != end - factors.begin())
    return rope_scaling_of(rope, config);
  // transformers rounds the number of pairs down, so a share with no short decimal form gets half a pair more.
  const auto pairs = static_cast<size_t>(end - factors.begin());
  const float padded = static_cast<float>(pairs) + (16 * pairs % factors.size() == 0 ? 0 : 0.5F);
  Json parameters = json_object(
      {{"rope_type", json_text("proportional")}, {kShareKey, json_real(padded / static_cast<float>(factors.size()))}});
  if (pairs != 0 && factors[0] != 1) parameters.set("factor", json_real(factors[0]));
  return parameters;
}

void rope_parameters_from_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  const Rope rope = rope_from_gguf(config.size("global_head_dim"), {.reads_rope_freqs = true}, keys);
  if (rope.freq_factors.empty()) fail<FormatError>("tensor {} is missing", quote(kRopeFreqsName));
  if (rope.attention_factor != 1 || rope.scaling != Rope::Scaling::kFreqFactors)
    fail<UnsupportedError>("tensorferry cannot translate a Gemma 4 whose RoPE has an attn_factor");
  const float local_base = keys.get<float>("rope.freq_base_swa").value_or(Rope().theta);
  if (!(local_base > 0) || std::isinf(local_base))
    fail<FormatError>("metadata key {} is {}", quote(keys.full_name("rope.freq_base_swa")), local_base);
  Json full = full_rope_parameters(rope, config);
  full.set("rope_theta", json_real(rope.theta));
  const Json sliding = json_object({{"rope_type", json_text("default")}, {"rope_theta", json_real(local_base)}});
  config.set("rope_parameters", json_object({{"full_attention", full}, {"sliding_attention", sliding}}));
}

}  // namespace

void attention_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  const Windows windows = keys.to_gguf() ? layer_types_to_gguf(keys) : layer_types_from_gguf(keys);
  windows_to_config(windows, config);
  head_keys(keys, windows);
  shared_layers(keys, windows);
  keys.to_gguf() ? rope_parameters_to_gguf(keys) : rope_parameters_from_gguf(keys);
  keys.fixed_flag("attention_bias", false);
  causality_and_pooling(keys);
  // The value "vision" changes only how an image's tokens attend to each other.
  if (!is_causal_in(config) || text_of(config.find("use_bidirectional_attention")) == "all")
    inexact(keys, "if attention is not causal, llama.cpp and transformers apply the sliding_window differently");
}

Heads heads_of(const Hyperparameters& config, bool slides) {
  return {config.size(slides ? "head_dim" : "global_head_dim"),
          config.size(slides ? "num_key_value_heads" : kGlobalKvHeads)};
}

uint64_t first_shared_layer(const Hyperparameters& config) {
  return config.layers() - config.count("num_kv_shared_layers");
}

void derived_per_layer(Keys& keys, std::string_view gguf, const std::vector<uint64_t>& counts, uint64_t assumed) {
  if (keys.to_gguf()) {
    const bool are_equal = std::ranges::min(counts) == std::ranges::max(counts);
    are_equal ? keys.set_count(gguf, counts[0]) : keys.set_per_layer(gguf, counts);
  } else if (keys.get_per_layer(gguf, counts.size(), assumed) != counts) {
    inexact(keys, "{} cannot hold the way in which {} varies by layer", kConfigFile, quote(keys.full_name(gguf)));
  }
}

}  // namespace ferry::models::gemma4
