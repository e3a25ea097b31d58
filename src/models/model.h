// A whole model between two of its forms. Each form is read into this or written from it, so that N forms cost N
// translations. The weights stay lazy.
#pragma once

#include <functional>

#include "models/pooling.h"
#include "models/recipe.h"
#include "tokenizers/tokenizer.h"

namespace ferry::recipes {

// A row of a recipe's tables, in one layer.
struct Slot {
  const Weight* weight;
  std::optional<uint32_t> layer;
  std::vector<Tensor> tensors = {};  // As transformers has them: one, or one for each expert.

  std::string folder_name(uint32_t expert = 0) const;
  std::string gguf_name() const;
  std::string sbs_name() const;
  size_t tensors_needed(const Settings& settings) const { return weight->layout == kStacked ? settings.experts : 1; }
};

struct Model {
  const Recipe* recipe = nullptr;
  std::string name;
  Settings settings;
  std::vector<Slot> slots;  // With no head if the embedding serves as one.
  std::optional<tokenizers::Tokenizer> tokenizer;
  Metadata sampling;  // Under GGUF's keys.
  Pooling pooling;
  bool generates = true;  // False for a model that is meant to give vectors, and not text.

  bool has_head() const;
};

// A default of sampling, in generation_config.json and in GGUF.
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
  std::string where;  // What messages call the source.
  const Limits& limits;
  const WarningHandler& on_warning;
  bool allow_inexact = false;
  // If set, a folder's tensors that the model has no place for go here, and are no error; nor are slots that lack some.
  std::vector<Tensor>* strays = nullptr;
};

struct FolderChoice {
  bool with_tokenizer = true;
  std::string splitter = {};   // llama.cpp's name for the pre-tokenizer, if the user gives it.
  bool for_gemma_cpp = false;  // Only the families that it runs are taken.
};

// Each reader checks every tensor against the config. Readers and writers call `inexact` for whatever
// would make the model compute something else.
Model read_folder(const Archive& source, const FolderChoice& choice, const Context& context);
Model read_gguf(const Archive& file, const Context& context);
Archive write_folder(const Model& model);
Archive write_gguf(Model model, const Context& context);
// `files` are those of the model's folder.
Archive write_sbs(const Model& model, std::span<const Attachment> files, const Context& context);

// The rest is what those share.

// Calls `visit` for the outer rows, then for each layer's. Those whose `only_if` does not hold are passed over.
void for_each_slot(const Recipe& recipe, const Settings& settings, const std::function<void(Slot)>& visit);

// In the folder, and of one expert.
Shape shape_of(const Weight& weight, const Settings& settings);

// Fills in the sizes that follow from others. Throws FormatError if they make no model.
void settle_sizes(Settings& settings, const Context& context);

// Whether each layer slides, if all but every `period`th do. With 0, all do.
std::vector<bool> sliding_layers(uint32_t layers, uint32_t period);

// The least period that gives those. Empty if there is none.
std::optional<uint32_t> period_of(const std::vector<bool>& slides);

}  // namespace ferry::recipes
