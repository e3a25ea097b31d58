// A whole language model, independent of any file format. A Hugging Face folder or a GGUF is read into a Model, and a
// folder, a GGUF or an SBS file is written from one, so each format needs only one reader and one writer.
#pragma once

#include <functional>

#include "models/pooling.h"
#include "models/recipe.h"
#include "tokenizers/tokenizer.h"

namespace ferry::models {

// One weight of a model: its entry in the family's Recipe, the layer that it is in, and its lazy values.
struct Parameter {
  const Weight* weight;
  std::optional<uint32_t> layer;     // Empty for a weight outside the layers, such as the embedding.
  std::vector<Tensor> tensors = {};  // In transformers' layout: one tensor, or one for each expert.

  std::string folder_name(uint32_t expert = 0) const;
  std::string gguf_name() const;
  std::string sbs_name() const;
  size_t tensors_needed(const Hyperparameters& hparams) const {
    return weight->layout == kStacked ? hparams.num_local_experts : 1;
  }
};

struct Model {
  const Recipe* recipe = nullptr;
  std::string name;
  Hyperparameters hparams;
  std::vector<Parameter> parameters;  // The embedding comes first. A tied head is absent.
  std::optional<tokenizers::Tokenizer> tokenizer;
  Metadata sampling;  // The default sampling settings, under GGUF's keys.
  Pooling pooling;
  bool generates = true;  // False for a model that produces embeddings instead of text.

  bool has_head() const;
};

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
};

// Each reader checks every tensor against the config. Readers and writers call `inexact` for whatever
// would make the model compute something else.
Model read_folder(const Archive& source, const FolderChoice& choice, const Context& context);
Model read_gguf(const Archive& file, const Context& context);
Archive write_folder(const Model& model);
Archive write_gguf(Model model, const Context& context);
// `files` are the files in the model's folder, from which tokenizer.model is copied.
Archive write_sbs(const Model& model, std::span<const Attachment> files, const Context& context);

// The readers and writers share the functions below.

// Visits the weights outside the layers, then each layer's. Skips a weight whose `only_if` flag is not set.
void for_each_parameter(const Recipe& recipe, const Hyperparameters& hparams,
                        const std::function<void(Parameter)>& visit);

// Returns the shape that a weight has in a Hugging Face folder. For stacked experts, this is one expert's shape.
Shape shape_of(const Weight& weight, const Hyperparameters& hparams);

// Derives head_dim and num_key_value_heads if they are 0. Throws FormatError if the sizes are inconsistent or too
// large.
void complete_sizes(Hyperparameters& hparams, const Context& context);

// Returns which layers use the sliding window if every `period`th layer has full attention. With a period of 0, all
// layers slide.
std::vector<bool> sliding_layers(uint32_t layers, uint32_t period);

// The inverse of `sliding_layers`. Returns nothing if the layers follow no such pattern.
std::optional<uint32_t> period_of(const std::vector<bool>& slides);

}  // namespace ferry::models
