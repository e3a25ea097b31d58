// A family describes one kind of model to every reader and writer. Each file in families/ defines one, or a few close
// relatives, and docs/adding-a-family.md explains how to write such a file.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace ferry {
class Metadata;
struct Json;
class TensorList;
}  // namespace ferry

namespace ferry::models {

class Hyperparameters;
class Keys;
class Module;
struct Context;
struct Model;

// A hyperparameter that a family's config.json does not store under transformers' usual name. It is an entry of the
// config class's attribute_map.
struct Alias {
  std::string_view usual;  // Such as "hidden_size".
  std::string_view own;    // Such as "n_embd".
};

// What a config class of transformers assumes about a JSON object that it reads.
struct ConfigClass {
  std::string_view defaults = "{}";  // A JSON object with the values for the keys that the file lacks.
  std::vector<Alias> aliases = {};
};

struct Family {
  // The accepted values of "model_type" and "architectures" in config.json. A new config gets the first of each.
  std::vector<std::string_view> model_types;
  std::vector<std::string_view> classes;
  // If set, a new folder of an embedding model gets this class, which has no head, and names without `body`.
  std::string_view embedder_class = {};
  std::string_view architecture;     // GGUF's general.architecture.
  std::string_view tokenizer_class;  // Assumed if tokenizer_config.json names no class.
  std::string_view defaults;         // A JSON object with transformers' values for the keys that config.json lacks.
  std::vector<Alias> aliases = {};
  // The publisher's own implementations that transformers has adopted, as the config's auto_map names them. Any other
  // remote code may compute anything, so a model that names it is refused.
  std::vector<std::string_view> remote_code = {};

  bool generates = true;  // False for an encoder, which gives embeddings or scores and never text.

  // The prefix of all weights but the head. A checkpoint may have another, which the embedding's name reveals.
  std::string_view body = "model.";
  std::string_view embedding = "embed_tokens.weight";

  // These two functions serve both directions. The first maps the hyperparameters, and the second lists the weights.
  void (*keys)(Keys& keys);
  void (*weights)(const Module& model);

  // If several families share a model_type or an architecture, these tell which models are this family's.
  bool (*takes_config)(const Hyperparameters& config) = nullptr;
  bool (*takes_gguf)(const Metadata& metadata) = nullptr;
  // Makes the last changes to a new folder's tensors and config.json.
  void (*finish_folder)(TensorList& tensors, Json& config) = nullptr;
  // Refuses a folder whose tokenizer makes the model compute something else than its config says.
  void (*check_tokenizer)(const Model& model, const Context& context) = nullptr;

  std::string_view model_type() const { return model_types[0]; }
};

// If several families take a GGUF, the reader picks the first, unless general.tensorferry.model_type names another.
std::span<const Family> all_families();

}  // namespace ferry::models
