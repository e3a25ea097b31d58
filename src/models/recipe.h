// A recipe is all that tensorferry knows of a family of models, as tables that serve every direction. The families are
// in families/, and docs/models.md tells how to add one.
#pragma once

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

namespace ferry::recipes {

// What a model's config says, in whichever form it came.
struct Settings {
  uint32_t layers = 0;
  uint32_t context = 0;
  uint32_t vocabulary = 0;
  uint32_t width = 0;
  uint32_t hidden = 0;  // Of the feed-forward.
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t head_size = 0;
  uint32_t experts = 0;
  uint32_t experts_used = 0;
  float norm_epsilon = 0;
  float attention_cap = 0;  // 0 for none, as in the next.
  float final_cap = 0;
  float query_scalar = 0;  // Attention scores are divided by its root.
  bool is_causal = true;
  Rope rope;
  float local_theta = 0;  // Of the sliding layers, if they have their own.
  uint32_t window = 0;
  std::vector<bool> slides;            // For each layer, whether it attends to the window alone.
  std::set<std::string_view> options;  // The `Weight::only_if` that hold.
};

// A number, under its name in config.json, and in GGUF after the architecture's.
struct Key {
  std::string_view config;
  std::string_view gguf;
  std::variant<uint32_t Settings::*, float Settings::*> field;
  // What llama.cpp takes if the key is absent. Empty for a key that both forms must have, above 0.
  std::optional<float> absent = {};
};

// A setting that the runtimes have built in. A model with any other value cannot be translated exactly.
struct Assumption {
  std::string_view key;
  std::vector<std::string_view> values;
};

enum Axis : uint8_t { kVocabulary, kWidth, kHidden, kQueries, kKeys, kHeadSize, kExperts };

// How GGUF's values differ from the folder's.
enum Layout : uint8_t {
  kSame,
  kPairedRows,  // Within each head, rows j and j + size / 2 become neighbours.
  kPlusOne,
  kStacked,  // The folder has one for each expert, with the number in place of {}.
};

struct Weight {
  std::string_view folder;  // In a layer, what follows "model.layers.N.".
  std::string_view gguf;    // And "blk.N.".
  std::vector<Axis> shape;
  Layout layout = kSame;
  std::string_view sbs = {};      // Two in a row with the same name alternate, head by head.
  std::string_view only_if = {};  // A flag of config.json.
};

struct Recipe {
  std::string_view model_type;
  std::vector<std::string_view> classes;  // As in "architectures". The first is written.
  std::string_view architecture;          // GGUF's.
  std::string_view tokenizer_class;
  // A JSON object of what transformers takes for keys that config.json lacks.
  std::string_view defaults;
  std::vector<Assumption> assumptions;  // The first is the activation, which a new config states.
  std::vector<Key> keys = {};           // Beside the common ones.
  std::vector<Weight> outer;            // The embedding comes first.
  std::vector<Weight> layer;
  uint32_t usual_window = 0;  // What llama.cpp takes if the key is absent.
  // In llama.cpp all layers slide but every so many. 0 if none does.
  uint32_t global_every = 0;
  // With this many layers, llama.cpp takes width / heads for the query scalar, and otherwise the head size.
  // 0 if the family has no such scalar.
  uint32_t layers_of_largest = 0;
  bool has_windows = false;     // Its config has "sliding_window".
  bool has_local_rope = false;  // The sliding layers have a RoPE base of their own.
  bool takes_rope_divisors = false;
  bool takes_any_head_size = true;  // If not, llama.cpp needs it to be width / heads.
  // Turns another way of saving the weights into that of the tables.
  TensorList (*respell)(const TensorList& tensors, const Settings& settings) = nullptr;
  // The models of gemma.cpp that run this family. If none has as many layers, the first does.
  std::vector<sbs::Model> gemma_cpp_models = {};
};

// The rows that families share.
std::vector<Weight> usual_outer();
std::vector<Weight> usual_attention(Layout of_queries_and_keys = kSame);
std::vector<Weight> usual_feed_forward();
std::vector<Weight> joined(std::initializer_list<std::vector<Weight>> tables);
inline Assumption silu() { return {"hidden_act", {"silu", "swish"}}; }

Recipe llama();
Recipe mistral();
Recipe mixtral();
Recipe qwen2();
Recipe qwen3();
Recipe gemma2();
Recipe gemma3();

// Of those that fit a GGUF, the first is taken, unless the file names another.
std::span<const Recipe> all_recipes();

// The common keys, and then its own.
std::vector<Key> keys_of(const Recipe& recipe);

}  // namespace ferry::recipes
