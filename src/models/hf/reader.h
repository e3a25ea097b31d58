// The steps of `read_folder` that have files of their own.
#pragma once

#include "models/hf/modules.h"
#include "models/model.h"

namespace ferry::models {

// Returns the config of the text model. A multimodal model nests it under "text_config".
Config text_config_of(const Config& whole);
// Returns the family that a folder's config.json describes. Throws UnsupportedError if there is none.
const Family& family_of(const Config& whole, const FolderChoice& choice, const Context& context);

// Takes the weights of `model` from a checkpoint. Throws FormatError unless the tensors are exactly the model's.
void read_weights(const TensorList& tensors, const FolderChoice& choice, Model& model, const Context& context);

// Gives `model` its name, and its licence, base models, tags and languages. They come from the folder's model card.
// Returns all the names that the model goes by, and that of its base model if it has just one.
std::vector<std::string> read_description(const Archive& source, std::string_view folder_name, Model& model,
                                          const Context& context);

// Makes a reranker of a model that is one, and gives it llama.cpp's template for a query and a document. `names` are
// those that `read_description` returned.
void read_reranker(const Archive& source, const FolderChoice& choice, const Modules& modules,
                   std::span<const std::string> names, Model& model, const Context& context);

// Whether a folder's modules, its model card or `name` say that `model` is a reranker which answers "yes" or "no". The
// folder needs no weights and no tokenizer.
bool describes_reranker(const Archive& folder, std::string_view name, const Model& model, const Limits& limits);

tokenizers::Tokenizer read_tokenizer(const Archive& source, const FolderChoice& choice, const Model& model,
                                     const Context& context);

}  // namespace ferry::models
