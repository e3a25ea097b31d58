// A recipe describes one family of models: the keys of its config, and the names and shapes of its weights in each
// format. The same tables serve reading and writing. The recipes are in families/, and docs/models.md explains how to
// add one.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "models/checkpoint_names.h"
#include "models/rope.h"
#include "tensorferry/archive.h"
#include "tensorferry/sbs_config.h"

namespace ferry::models {

// A model's hyperparameters, under the names that transformers' config.json gives them.
struct Hyperparameters {
  uint32_t num_hidden_layers = 0;
  uint32_t max_position_embeddings = 0;
  uint32_t vocab_size = 0;
  uint32_t hidden_size = 0;
  uint32_t intermediate_size = 0;
  uint32_t num_attention_heads = 0;
  uint32_t num_key_value_heads = 0;
  uint32_t head_dim = 0;
  uint32_t num_local_experts = 0;
  uint32_t num_experts_per_tok = 0;
  float rms_norm_eps = 0;
  float attn_logit_softcapping = 0;   // 0 means no cap.
  float final_logit_softcapping = 0;  // 0 means no cap.
  float query_pre_attn_scalar = 0;    // Attention scores are divided by its square root. Gemma only.
  bool is_causal = true;
  Rope rope;
  float rope_local_base_freq = 0;  // The RoPE base of Gemma 3's sliding layers.
  uint32_t sliding_window = 0;
  std::vector<bool> is_sliding;              // For each layer, whether it attends only to the sliding window.
  std::set<std::string_view> enabled_flags;  // The flags named by `Weight::only_if` that are true.

  bool has_layer(bool sliding) const {
    return std::find(is_sliding.begin(), is_sliding.end(), sliding) != is_sliding.end();
  }
};

// The names of one numeric hyperparameter in config.json and in GGUF, where the architecture's name precedes it.
struct Key {
  std::string_view config;
  std::string_view gguf;
  std::variant<uint32_t Hyperparameters::*, float Hyperparameters::*> field;
  // The value that llama.cpp uses if the key is absent. Empty for a required key, whose value must be above 0.
  std::optional<float> gguf_default = {};
};

// A config key whose value llama.cpp and gemma.cpp have built in. A model with a value that is not listed cannot be
// translated exactly.
struct FixedSetting {
  std::string_view key;
  std::vector<std::string_view> values;
};

// The length of one axis of a weight. kQueryDim is num_attention_heads * head_dim, and kKeyValueDim is
// num_key_value_heads * head_dim.
enum Axis : uint8_t { kVocabSize, kHiddenSize, kIntermediateSize, kQueryDim, kKeyValueDim, kHeadDim, kNumExperts };

// How a weight's values in GGUF differ from its values in a Hugging Face folder.
enum GgufLayout : uint8_t {
  kSame,
  kPermuted,  // Within each head, rows j and j + head_dim / 2 become neighbours, as llama.cpp's RoPE pairs them.
  kPlusOne,   // GGUF stores 1 + weight.
  kStacked,   // GGUF stacks the experts. The folder has a tensor for each, with the expert's number in place of {}.
};

struct Weight {
  std::string_view folder;  // The name in a folder. In a layer, it follows "model.layers.N.".
  std::string_view gguf;    // The name in GGUF. In a layer, it follows "blk.N.".
  std::vector<Axis> shape;
  GgufLayout layout = kSame;
  std::string_view sbs = {};      // The name in SBS. Consecutive weights that share it are interleaved by head.
  std::string_view only_if = {};  // If set, the weight exists only if this flag of config.json is true.
};

struct Recipe {
  std::string_view model_type;
  std::vector<std::string_view> classes;  // The accepted values of "architectures". A new config gets the first.
  std::string_view architecture;          // GGUF's general.architecture.
  std::string_view tokenizer_class;       // Assumed if tokenizer_config.json names no class.
  // A JSON object with transformers' defaults for the keys that config.json lacks.
  std::string_view defaults;
  std::vector<FixedSetting> fixed_settings;  // The first must be the activation, which a new config states.
  std::vector<Key> keys = {};                // The keys that this family has beyond the common ones.
  std::vector<Weight> outer;                 // The weights outside the layers. The embedding comes first.
  std::vector<Weight> layer;                 // The weights of each layer.
  uint32_t default_sliding_window = 0;       // The window that llama.cpp uses if the GGUF has none.
  // The n for which llama.cpp, by default, gives every nth layer full attention and the others a sliding window. It is
  // 0 if llama.cpp uses no sliding window in this family.
  uint32_t sliding_window_pattern = 0;
  // llama.cpp recognizes Gemma's 27B models by this number of layers, and gives them another query_pre_attn_scalar. 0
  // if the family has no such scalar.
  uint32_t layers_of_27b = 0;
  bool has_sliding_window = false;  // Whether the family's config has "sliding_window".
  bool has_local_rope = false;      // Whether the sliding layers have their own RoPE base.
  bool reads_rope_freqs = false;    // Whether llama.cpp reads the tensor rope_freqs.weight.
  bool allows_any_head_dim = true;  // If false, llama.cpp needs head_dim to be hidden_size / num_attention_heads.
  // If set, converts a checkpoint that was saved in another layout to the names and shapes of the tables above.
  TensorList (*normalize_tensors)(const TensorList& tensors, const Hyperparameters& hparams) = nullptr;
  // gemma.cpp's built-in models of this family. An SBS file claims the one with the same number of layers, or else the
  // first.
  std::vector<sbs::Model> gemma_cpp_models = {};
};

// The tables that several families share.
std::vector<Weight> common_outer_weights();
std::vector<Weight> common_attention_weights(GgufLayout qk_layout = kSame);
std::vector<Weight> common_mlp_weights();
std::vector<Weight> joined(std::initializer_list<std::vector<Weight>> tables);
inline FixedSetting silu() { return {"hidden_act", {"silu", "swish"}}; }

Recipe llama();
Recipe mistral();
Recipe mixtral();
Recipe qwen2();
Recipe qwen3();
Recipe gemma2();
Recipe gemma3();

// If several recipes fit a GGUF, the reader takes the first, unless general.tensorferry.model_type names another.
std::span<const Recipe> all_recipes();

// Returns the keys that all families have, followed by the recipe's own.
std::vector<Key> keys_of(const Recipe& recipe);

}  // namespace ferry::models
