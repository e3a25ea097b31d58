// llama.cpp learns what a layer is in four ways: from an array with an item for each layer, from a count of first or
// last layers, from the layer's number, and from the number of layers. The first two can always be updated. The tables
// below list the other two, from llama.cpp's src/models at build 9222.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "models/families/qwen_multimodal.h"
#include "models/gguf_keys.h"
#include "tensor/value.h"
#include "transform/filter.h"
#include "transform/kept_layers.h"
#include "transform/prune_layers.h"

namespace ferry {
namespace {

// The architectures whose use of layer numbers is known, each between spaces.
constexpr std::string_view kPrunableArchitectures =
    " afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bert bitnet bloom chameleon chatglm codeshell "
    "cogvlm cohere2 command-r dbrx deci deepseek deepseek2 deepseek2-ocr dots1 dream ernie4_5 ernie4_5-moe eurobert "
    "exaone exaone-moe exaone4 falcon falcon-h1 gemma gemma-embedding gemma2 gemma3 gemma3n gemma4 glm-dsa glm4 "
    "glm4moe gpt-oss gpt2 gptj gptneox granite granitehybrid granitemoe grok grovemoe hunyuan-dense hunyuan-moe "
    "hunyuan_vl internlm2 jais jais2 jamba jina-bert-v2 jina-bert-v3 kimi-linear lfm2 lfm2moe llada llada-moe llama "
    "llama-embed llama4 maincoder mamba mamba2 mimo2 minicpm minicpm3 minimax-m2 mistral3 mistral4 modern-bert mpt "
    "nemotron nemotron_h nemotron_h_moe neo-bert nomic-bert nomic-bert-moe olmo olmo2 olmoe openelm orion paddleocr "
    "pangu-embedded phi2 phi3 phimoe plamo plamo2 plamo3 plm qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 qwen35moe "
    "qwen3moe qwen3next qwen3vl qwen3vlmoe refact rnd1 rwkv6 rwkv6qwen2 rwkv7 seed_oss smallthinker smollm3 stablelm "
    "starcoder starcoder2 step35 t5encoder xverse ";

// What llama.cpp gives to one layer in every few.
struct LayerTrait {
  std::string_view what;
  std::string_view key;   // The key that sets the period. It is empty if the period is fixed.
  bool needs_both_kinds;  // llama.cpp aborts if every layer has the trait, or none has.
};
constexpr LayerTrait kFullAttention{"full attention", "attention.sliding_window_pattern", true};
constexpr LayerTrait kNotRecurrent{"full attention", "full_attention_interval", true};
constexpr LayerTrait kNoRope{"no RoPE", "", false};
constexpr LayerTrait kInterleavedExperts{"experts", "interleave_moe_layer_step", false};
constexpr LayerTrait kBertExperts{"experts", "moe_every_n_layers", false};

// The values of attention.sliding_window for which a pattern applies.
enum class WindowRule : uint8_t { kAny, kAboveZero, kAbsentOrAboveZero };

struct LayerPattern {
  std::string_view architecture;
  LayerTrait trait;
  uint64_t period;  // The default.
  WindowRule window = WindowRule::kAny;
  Phase phase = Phase::kLast;
};

constexpr LayerPattern kLayerPatterns[] = {
    {"afmoe", kFullAttention, 4, WindowRule::kAboveZero},
    {"afmoe", kNoRope, 4},
    {"cohere2", kFullAttention, 4},
    {"ernie4_5-moe", kInterleavedExperts, 1},
    {"exaone-moe", kFullAttention, 4},
    {"gemma-embedding", kFullAttention, 6},
    {"gemma2", kFullAttention, 2},
    {"gemma3", kFullAttention, 6, WindowRule::kAboveZero},
    {"gemma3n", kFullAttention, 5},
    {"gpt-oss", kFullAttention, 2},
    {"jina-bert-v3", kBertExperts, 0, WindowRule::kAny, Phase::kSecond},
    {"llama4", kFullAttention, 4, WindowRule::kAbsentOrAboveZero},
    {"llama4", kInterleavedExperts, 0},
    {"llama4", kNoRope, 4, WindowRule::kAbsentOrAboveZero},
    {"modern-bert", kFullAttention, 3, WindowRule::kAboveZero, Phase::kFirst},
    {"nomic-bert", kBertExperts, 0, WindowRule::kAny, Phase::kSecond},
    {"nomic-bert-moe", kBertExperts, 0, WindowRule::kAny, Phase::kSecond},
    {"olmo2", kFullAttention, 4, WindowRule::kAboveZero},
    {"plamo3", kFullAttention, 8, WindowRule::kAboveZero},
    {"qwen35", kNotRecurrent, 4},
    {"qwen35moe", kNotRecurrent, 4},
    {"qwen3next", kNotRecurrent, 4},
    {"smallthinker", kFullAttention, 4, WindowRule::kAboveZero, Phase::kFirst},
    {"smallthinker", kNoRope, 4, WindowRule::kAboveZero, Phase::kFirst},
    {"smollm3", kNoRope, 4},
};

// In these architectures, the first layer has other tensors than the rest.
constexpr std::string_view kOwnFirstLayer[] = {"arwkv7", "modern-bert", "rwkv7", "t5encoder"};

constexpr std::string_view kDraftLayersKey = "nextn_predict_layers";
constexpr std::string_view kSharedLayersKey = "attention.shared_kv_layers";
constexpr std::string_view kHeadCountKey = "attention.head_count";

bool has_both_kinds(const std::vector<bool>& flags) {
  return std::adjacent_find(flags.begin(), flags.end(), std::not_equal_to()) != flags.end();
}

// Whether an array of this name is about something else than the model's layers, whatever its length.
bool lists_no_layers(std::string_view name) {
  constexpr std::string_view kParts[] = {"section", "classifier.", "vision.", "audio.", "token", "target_layers"};
  return std::ranges::any_of(kParts, [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

class GgufPruner {
 public:
  GgufPruner(Archive& model, const Metadata& edited, const KeptLayers& kept, const StageOptions& options)
      : model_(model),
        edited_(edited),
        kept_(kept),
        options_(options),
        architecture_(edited.require<std::string>(gguf_keys::kArchitecture)),
        main_layers_(kept.old_count() - std::min(count(kDraftLayersKey).value_or(0), kept.old_count())) {}

  Pruning prune() {
    const std::string_view prefix = architecture_ == "t5encoder" ? "enc.blk." : "blk.";
    check_model(prefix);
    update_arrays();
    update_counts();
    for (const LayerPattern& pattern : kLayerPatterns) {
      if (applies(pattern)) update_period(pattern);
    }
    check_kinds_of_layers();
    check_needed_layers();
    check_deepstack();
    check_layer_count();
    keep_defaults();
    result_.keys.set(key("block_count"), static_cast<uint32_t>(kept_.new_count()));

    // Gemma 3n and Gemma 4 give each layer an input of its own, from a part of each of these matrices.
    model_.tensors = transformed(model_.tensors, [&](const Tensor& tensor) {
      if (tensor.name() == "per_layer_token_embd.weight") return kept_.pick(tensor, 1);
      return tensor.name() == "per_layer_model_proj.weight" ? kept_.pick(tensor, 0) : tensor;
    });
    result_.former_names = kept_.renumber(model_, prefix);
    return std::move(result_);
  }

 private:
  std::string key(std::string_view name) const { return fmt::format("{}.{}", architecture_, name); }

  // Returns a hyperparameter of the whole model.
  std::optional<uint64_t> count(std::string_view name) const { return as_count(model_.metadata.find(key(name))); }

  bool is_set_by_user(const std::string& whole_key) const {
    const Value* stored = model_.metadata.find(whole_key);
    const Value* wanted = edited_.find(whole_key);
    return stored != nullptr && wanted != nullptr ? *stored != *wanted : stored != wanted;
  }

  void set_count(std::string_view name, uint64_t value) {
    if (!is_set_by_user(key(name)) && count(name) != value) result_.keys.set(key(name), static_cast<uint32_t>(value));
  }

  // Returns an array of integers or flags. The result is empty if the key is absent, or is no such array.
  std::vector<uint64_t> per_layer(std::string_view name) const {
    const Value* value = model_.metadata.find(key(name));
    if (value == nullptr || !value->type_name().ends_with("[]")) return {};
    if (const auto* flags = value->get_if<std::vector<bool>>()) return {flags->begin(), flags->end()};
    return model_.metadata.require<std::vector<uint64_t>>(key(name));
  }

  void check_model(std::string_view prefix) const {
    if (model_.metadata.contains(gguf_keys::kTypeLayer))
      fail<UnsupportedError>(
          "a cross-encoder's GGUF has an extra layer; prune its Hugging Face folder to a new folder");
    const auto is_in_layer = [&](const Tensor& tensor) { return layer_after(prefix, tensor.name()).has_value(); };
    if (std::ranges::none_of(model_.tensors, is_in_layer))
      fail<UnsupportedError>("--prune-layers needs one stack of layers, and no tensor's name starts with {}N.", prefix);
    if (kept_.count_below(main_layers_) == 0)
      fail<std::invalid_argument>("--prune-layers leaves only the layers for multi-token prediction");
    if (kPrunableArchitectures.find(fmt::format(" {} ", architecture_)) == std::string_view::npos) {
      inexact(options_, "the architecture {} is unknown, and llama.cpp may treat its layers by their numbers",
              quote(architecture_));
    }
  }

  void update_arrays() {
    for (const auto& [name, value] : edited_) {
      if (!(name.starts_with(key("")) || name.starts_with("xielu.")) || lists_no_layers(name)) continue;
      const auto pick = [this, &array_name = name]<class T>(const T& items) {
        if constexpr (kIsVector<T>) {
          // An array of the user's that has an item for each kept layer is ready.
          const bool is_ready = items.size() == kept_.new_count() && is_set_by_user(array_name);
          if (!is_ready && (items.size() == kept_.old_count() || items.size() == main_layers_))
            result_.keys.set(array_name, kept_.pick(items));
        }
      };
      std::visit(pick, value.variant());
    }
  }

  void update_counts() {
    for (const std::string_view name : {"leading_dense_block_count", "hash_layer_count"}) {
      if (const std::optional<uint64_t> first = count(name)) set_count(name, kept_.count_below(*first));
    }
    for (const std::string_view name : {kDraftLayersKey, kSharedLayersKey}) {
      if (const std::optional<uint64_t> last = count(name); last && *last <= kept_.old_count())
        set_count(name, kept_.new_count() - kept_.count_below(kept_.old_count() - *last));
    }
  }

  bool applies(const LayerPattern& pattern) const {
    const std::optional<uint64_t> window = count("attention.sliding_window");
    return pattern.architecture == architecture_ &&
           (pattern.window == WindowRule::kAny ||
            window.value_or(pattern.window == WindowRule::kAboveZero ? 0 : 1) != 0);
  }

  // Finds a period that gives each kept layer the trait that it had.
  void update_period(const LayerPattern& pattern) {
    const LayerTrait& trait = pattern.trait;
    if (is_set_by_user(key(trait.key))) return;
    const uint64_t period = count(trait.key).value_or(pattern.period);
    const std::vector<bool> before = every_nth(main_layers_, period, pattern.phase);
    const std::vector<bool> after = kept_.pick(before);
    if (trait.needs_both_kinds && has_both_kinds(before) && !has_both_kinds(after)) {
      return inexact(options_, "llama.cpp needs layers with and without {}, and --prune-layers leaves only one kind",
                     trait.what);
    }
    if (after == every_nth(after.size(), period, pattern.phase)) return;
    for (uint64_t other = 1; !trait.key.empty() && other <= after.size(); ++other) {
      if (after == every_nth(after.size(), other, pattern.phase)) return set_count(trait.key, other);
    }
    inexact(options_,
            "llama.cpp gives {} to one layer in every {}, by its number, and would now pick other layers; prune runs "
            "of {} layers, or the last layers",
            trait.what, period, period);
  }

  // A hybrid model's arrays have a 0 for each layer of one kind.
  void check_kinds_of_layers() const {
    for (const std::string_view name : {"attention.head_count_kv", "attention.sliding_window_pattern"}) {
      const std::vector<uint64_t> items = per_layer(name);
      const std::vector<bool> before(items.begin(), items.end());
      if (has_both_kinds(before) && !has_both_kinds(kept_.pick(before)))
        inexact(options_, "llama.cpp needs layers of both kinds in {}, and --prune-layers leaves one",
                quote(key(name)));
    }
    // In Nemotron-H, a layer is recurrent if it has neither attention nor a feed-forward network.
    const std::vector<uint64_t> heads = per_layer("attention.head_count_kv");
    const std::vector<uint64_t> widths = per_layer("feed_forward_length");
    std::vector<bool> is_recurrent;
    for (size_t i = 0; i < std::min(heads.size(), widths.size()); ++i)
      is_recurrent.push_back(heads[i] == 0 && widths[i] == 0);
    if (architecture_.starts_with("nemotron_h") && has_both_kinds(is_recurrent) &&
        !has_both_kinds(kept_.pick(is_recurrent)))
      inexact(options_, "llama.cpp needs a recurrent layer in this model, and --prune-layers leaves none");
  }

  void check_needed_layers() const {
    if (!kept_.has(0) && std::ranges::count(kOwnFirstLayer, architecture_) != 0)
      inexact(options_, "layer 0 of this model is unlike the others, so llama.cpp needs it");
    // llama.cpp finds the size of a head from the first layer's number of heads.
    const std::vector<uint64_t> heads = per_layer(kHeadCountKey);
    if (const std::vector<uint64_t> left = kept_.pick(heads);
        !left.empty() && left[0] != heads[0] && (left[0] == 0 || !count("attention.key_length")))
      inexact(options_, "llama.cpp takes the size of all heads from layer 0, which would now have {} heads", left[0]);
    if (const uint64_t period = count("rescale_every_n_layers").value_or(0); !kept_.keeps_groups(period))
      inexact(options_, "the weights are scaled for their place in groups of {} layers; prune the last layers", period);

    constexpr uint64_t kUnsharedInGemma3n = 20;
    if (architecture_ == "gemma3n" && kept_.count_below(kUnsharedInGemma3n) != kUnsharedInGemma3n)
      inexact(options_, "llama.cpp treats Gemma 3n's first {} layers by their numbers", kUnsharedInGemma3n);
    const uint64_t first_shared = kept_.old_count() - std::min(count(kSharedLayersKey).value_or(0), kept_.old_count());
    if (kept_.count_below(first_shared) != kept_.new_count() &&
        !(kept_.has(first_shared - 1) && kept_.has(first_shared - 2))) {
      inexact(options_, "the layers from {} on use the keys and values of the two before, so those must stay",
              first_shared);
    }
  }

  // Qwen3-VL adds one of a picture's embeddings to the output of each of its first layers. llama.cpp aborts if the last
  // layer is one of those.
  void check_deepstack() const {
    const uint64_t first = as_count(edited_.find(key(models::qwen::kDeepStackKey))).value_or(0);
    if (kept_.count_below(first) != first || kept_.new_count() <= first) {
      inexact(options_, "DeepStack adds a picture's embeddings to the first {}, so those must stay, and one more",
              count_of(first, "layer"));
    }
  }

  // Whether the number of layers is `layers` either before the pruning or after it.
  bool crosses(uint64_t layers) const { return kept_.old_count() == layers || kept_.new_count() == layers; }

  bool is_deepseek2() const { return architecture_ == "deepseek2" || architecture_ == "mistral4"; }

  uint64_t vocabulary_size() const {
    const Tensor* embedding = model_.tensors.find("token_embd.weight");
    return embedding != nullptr && !embedding->shape().empty() ? embedding->shape()[0] : 0;
  }

  // llama.cpp does not read q_lora_rank from a DeepSeek that it takes for one of the small models.
  bool is_lite(uint64_t layers) const {
    return layers == 26 || layers == 27 || (layers == 48 && vocabulary_size() == 128256);
  }

  // Returns what llama.cpp derives from the number of layers, if that changes and no key can keep it.
  std::string_view lost_with_layer_count() const {
    if ((architecture_ == "gemma2" && crosses(46)) || (architecture_ == "gemma3" && crosses(62))) {
      const uint64_t usual_size =
          count("embedding_length").value_or(0) / std::max<uint64_t>(count(kHeadCountKey).value_or(1), 1);
      return count("attention.key_length").value_or(usual_size) != usual_size ? "the scale of attention" : "";
    }
    if (architecture_ == "baichuan") return "whether to use RoPE or ALiBi";
    if (architecture_ == "minicpm3") return "the scale of each layer's output";
    if (architecture_ == "exaone4" && crosses(64)) return "whether layers have a sliding window";
    if (architecture_ == "command-r" && kept_.old_count() >= 64 && kept_.new_count() < 64)
      return "whether queries and keys have norms";
    const bool has_query_rank = !is_lite(kept_.old_count()) && count("attention.q_lora_rank").value_or(0) != 0;
    return is_deepseek2() && has_query_rank && is_lite(kept_.new_count()) ? "whether queries have a low rank" : "";
  }

  void check_layer_count() const {
    if (const std::string_view lost = lost_with_layer_count(); !lost.empty()) {
      inexact(options_, "llama.cpp tells {} from the number of layers, and would get it wrong with {} in place of {}",
              lost, kept_.new_count(), kept_.old_count());
    }
  }

  // Sets the keys whose defaults depend on the number of layers to the values that they had.
  void keep_defaults() {
    const uint64_t layers = kept_.old_count();
    if (architecture_ == "minicpm" && !edited_.contains(key("residual_scale")))
      result_.keys.set(key("residual_scale"), 1.4F / std::sqrt(static_cast<float>(layers)));
    if (!is_deepseek2()) return;
    if (is_lite(layers) && !is_lite(kept_.new_count())) set_count("attention.q_lora_rank", 0);
    constexpr uint64_t kGlmVocabulary = 154880;
    constexpr uint64_t kSoftmax = 1;
    constexpr uint64_t kSigmoid = 2;
    if (count("expert_gating_func").value_or(0) == 0 && vocabulary_size() == kGlmVocabulary)
      set_count("expert_gating_func", layers == 47 || layers == 48 ? kSigmoid : kSoftmax);
  }

  Archive& model_;
  const Metadata& edited_;
  const KeptLayers& kept_;
  const StageOptions& options_;
  const std::string architecture_;
  const uint64_t main_layers_;  // The layers before those for multi-token prediction.
  Pruning result_;
};

}  // namespace

Pruning prune_gguf(Archive& model, const Metadata& edited, std::span<const uint32_t> layers,
                   const StageOptions& options) {
  const std::string key = edited.require<std::string>(gguf_keys::kArchitecture) + ".block_count";
  const std::optional<uint64_t> wanted = as_count(edited.find(key));
  const std::optional<uint64_t> stored = as_count(model.metadata.find(key));
  if (!stored && !wanted) fail<FormatError>("metadata key {} is not a whole number", quote(key));
  const KeptLayers kept(stored ? *stored : *wanted, layers);
  if (wanted != kept.old_count() && wanted != kept.new_count())
    warn(options.on_warning, "--prune-layers sets {} itself, to {}", quote(key), kept.new_count());
  return GgufPruner(model, edited, kept, options).prune();
}

}  // namespace ferry
