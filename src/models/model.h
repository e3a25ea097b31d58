// A whole language model, independent of any file format. A Hugging Face folder or a GGUF is read into a Model, and a
// folder, a GGUF or an SBS file is written from one, so each format needs only one reader and one writer.
#pragma once

#include "models/pooling.h"
#include "models/weights.h"
#include "tokenizers/tokenizer.h"

namespace ferry::models {

// The hyperparameters and the weights of a language model, or of a vision tower.
struct Network {
  explicit Network(Hyperparameters its_config) : config(std::move(its_config)) {}

  // A reader gives the hyperparameters in both forms: transformers' keys, and GGUF's keys together with the few tensors
  // that hold hyperparameters, such as rope_freqs.weight.
  Hyperparameters config;
  Metadata keys;
  Tensors key_tensors;

  std::vector<Weight> weights;
  DType dtype = DType::kF32;  // The float type of a GGUF's matrices. It is f32 if they are quantized or mixed.
};

// Settles whether a BERT classifier gets the layer of encoders/bert_type_layer.h. The folder decides what is unset.
struct TypeLayerChoice {
  std::optional<bool> single_texts = {};   // The user's value for kSingleTextsKey.
  std::optional<uint32_t> separator = {};  // If set, the layer is added, with this as the id of [SEP].
};

// Among a model's weights, the embedding comes first. A tied head is absent, unless llama.cpp needs it.
struct Model : Network {
  Model(const Family& its_family, Config its_config)
      : Network({std::move(its_config), its_family}), family(&its_family), generates(its_family.generates) {}

  const Family* family;
  bool generates;  // False for a model that produces embeddings or scores instead of text.
  TypeLayerChoice type_layer;
  std::string name;
  Metadata about;  // The licence and the other `general.` keys that describe the model.
  std::optional<tokenizers::Tokenizer> tokenizer;
  Metadata sampling;  // The default sampling settings, under GGUF's keys.
  Pooling pooling;
  std::vector<Dense> dense;      // In the order in which they are applied. They are not among `weights`.
  Metadata usage;                // The settings that usage.h lists, under GGUF's keys.
  TensorList tower_tensors;      // A folder's tensors that belong to a vision tower. vision/tower.h reads them.
  bool has_audio_tower = false;  // Whether those include the tensors of an audio tower.

  const Tensor& embedding() const { return weights[0].tensors[0]; }
  bool has_head() const;
};

inline bool is_causal_in(const Hyperparameters& config) { return !config.has("is_causal") || config.flag("is_causal"); }

// tensorferry's own key, which tells apart families that share an architecture, such as Mistral and Llama.
inline constexpr const char* kFamilyKey = "general.tensorferry.model_type";

// The key with which the user says that a classifier needs no token types.
inline constexpr const char* kSingleTextsKey = "general.tensorferry.single_texts";

// The first token of an encoder-decoder's answer. The value in generation_config.json overrules that in config.json.
inline constexpr std::string_view kStartTokenKey = "decoder_start_token_id";

// The names of one default sampling setting in generation_config.json and in GGUF.
struct SamplingKey {
  std::string_view config;
  std::string_view gguf;
};
inline constexpr SamplingKey kSamplingKeys[] = {
    {"top_k", "general.sampling.top_k"},
    {"top_p", "general.sampling.top_p"},
    {"min_p", "general.sampling.min_p"},
    {"temperature", "general.sampling.temp"},
    {"repetition_penalty", "general.sampling.penalty_repeat"},
};

struct Context {
  std::string where;  // The source's name in messages.
  const Limits& limits;
  const WarningHandler& on_warning;
  bool allow_inexact = false;
  // If set, tensors that do not fit the model are appended here, and neither they nor missing tensors are an error.
  std::vector<Tensor>* unmatched = nullptr;
};

struct FolderChoice {
  bool with_tokenizer = true;
  std::string pre_tokenizer = {};  // The user's value for tokenizer.ggml.pre, or empty.
  bool for_gemma_cpp = false;      // Refuses the families that gemma.cpp does not run.
  // If set, the model card is read, and this is the model's name unless the card has a better one.
  std::optional<std::string> folder_name = {};
  // If set, each weight that GGUF can store in several forms takes the form that it has among these tensors.
  const TensorList* like = nullptr;
  // The user's value for <architecture>.pooling_type. It tells whether the model is an embedder or a reranker.
  std::optional<Pooling::Mode> pooling = {};
  TypeLayerChoice type_layer = {};
};

// Each reader checks every tensor against the config. Readers and writers call `inexact` for whatever
// would make the model compute something else.
Model read_folder(const Archive& source, const FolderChoice& choice, const Context& context);
Model read_gguf(const Archive& file, const Context& context);
// `model` must have been read from a GGUF.
Archive write_folder(const Model& model);
Archive write_gguf(Model model, const Context& context);
// `files` are the files in the model's folder, from which tokenizer.model is copied.
Archive write_sbs(const Model& model, std::span<const Attachment> files, const Context& context);

// These three are the steps of those functions that a vision tower needs too. The first fills in the listed weights
// from a GGUF's tensors, and throws FormatError unless those are exactly the network's.
void read_gguf_weights(const TensorList& tensors, WeightList list, Network& network, std::string_view model_type,
                       const Context& context);
// Adds the network's tensors and general.file_type to a GGUF.
void add_to_gguf(const Network& network, Archive& file);
void add_to_folder(const Network& network, TensorList& tensors);

bool gemma_cpp_runs(const Family& family);
// Returns the name in SBS of the tensor that holds a weight. It is empty for a weight that SBS has no place for.
std::string sbs_name(const Weight& weight);

// Returns up to three of the `known` names that are nearest to `name`, as a list for a message.
std::string nearest_names(std::string_view name, std::vector<std::string_view> known);

}  // namespace ferry::models
