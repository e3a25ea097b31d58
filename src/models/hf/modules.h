// The files that sentence-transformers keeps in a model's folder. modules.json lists the steps that a text goes
// through: first the Transformer, which is the model itself, and then modules that each have a subfolder.
#pragma once

#include "models/model.h"

namespace ferry::models {

inline constexpr std::string_view kTransformerFile = "sentence_bert_config.json";
inline constexpr std::string_view kSentenceModelFile = "config_sentence_transformers.json";

// The names under which the modules hand on the vectors of all tokens, and the pooled vector.
inline constexpr std::string_view kTokenFeature = "token_embeddings";
inline constexpr std::string_view kPooledFeature = "sentence_embedding";

// Older pooling configs have a flag for each mode, and newer ones name the mode under "pooling_mode".
struct PoolingName {
  Pooling::Mode mode;
  std::string_view flag;
  std::string_view name;
};
inline constexpr PoolingName kPoolingNames[] = {{Pooling::Mode::kMean, "pooling_mode_mean_tokens", "mean"},
                                                {Pooling::Mode::kFirstToken, "pooling_mode_cls_token", "cls"},
                                                {Pooling::Mode::kLastToken, "pooling_mode_lasttoken", "lasttoken"}};

struct DenseModule {
  std::string folder;  // It ends with a slash.
  Config config;
};

// What a folder's modules do. For a folder without modules.json, all members have their defaults.
struct Modules {
  bool are_listed = false;
  Config transformer{json_object(), ""};  // The settings of the Transformer module.
  Pooling pooling = {};
  std::vector<DenseModule> dense = {};
  std::optional<Config> logit_score = {};

  // Whether the Transformer module wraps each text in a chat template.
  bool applies_chat_template() const { return transformer.part("modality_config").find("message") != nullptr; }
};

// Calls `inexact` for a module, a pooling mode or a setting of the Transformer that llama.cpp lacks.
Modules read_modules(std::span<const Attachment> files, const Context& context);
// Opens the weights of the Dense modules, and reads none of their values.
std::vector<Dense> read_dense_modules(std::span<const Attachment> files, const Modules& modules, const Model& model,
                                      const Context& context);
// sentence-transformers trains the Dense modules together with an adapter, and saves them among its files. Returns
// their tensors that differ from the base's, under the base's names. Calls `inexact` if the modules have another form.
Tensors dense_tensors_trained_with(std::span<const Attachment> adapter, const Model& base, const Context& context);
// Returns the settings that usage.h lists.
Metadata read_usage(std::span<const Attachment> files, const Modules& modules, const Model& model,
                    const Context& context);
// Makes the model's tokenizer follow those settings, or calls `inexact` for a setting that llama.cpp cannot follow.
void follow_usage(const Modules& modules, Model& model, const Context& context);

// Returns the files of the model's modules, if it needs any. `config` is the folder's config.json, and may be changed.
std::vector<Attachment> write_modules(const Model& model, Json& config);
// Returns the config and the weights file of a Dense module. `feature` names its input.
std::vector<Attachment> write_dense_module(const Dense& module, const std::string& folder, std::string_view feature);

// Casts an f32 tensor to `dtype` if no value changes. This undoes GGUF's widening of norms, biases and routers.
Tensor narrowed_if_exact(const Tensor& tensor, DType dtype);

}  // namespace ferry::models
