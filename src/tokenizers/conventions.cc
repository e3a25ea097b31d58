#include "tokenizers/conventions.h"

namespace ferry::tokenizers {
namespace {

constexpr Conventions kConventions[] = {
    {.model_type = "gemma4", .keeps_merges = true},
    {.model_type = "glm", .pre_tokenizer = "glm4", .ignores_class = true},
    {.model_type = "granite", .pre_tokenizer = "dbrx", .ignores_class = true},
    {.model_type = "lfm2", .pre_tokenizer = "lfm2"},
    {.model_type = "llama4", .pre_tokenizer = "llama4"},
    {.model_type = "minimax", .pre_tokenizer = "minimax-m2", .ignores_class = true},
    {.model_type = "modernbert", .pre_tokenizer = "modern-bert", .ignores_class = true},
    {.model_type = "olmo2", .pre_tokenizer = "dbrx", .ignores_class = true},
    {.model_type = "olmo3", .pre_tokenizer = "dbrx", .ignores_class = true},
    {.model_type = "phi3", .pre_tokenizer = "dbrx", .ignores_class = true, .strips_spaces = true},
    {.model_type = "roberta", .pre_tokenizer = "roberta-bpe"},
};

}  // namespace

std::string model_type_of(const FolderRequest& request) { return text_of(request.model_config.find("model_type")); }

Conventions conventions_of(const FolderRequest& request) {
  const std::string type = model_type_of(request);
  for (const Conventions& conventions : kConventions) {
    if (type.starts_with(conventions.model_type)) return conventions;
  }
  return {};
}

}  // namespace ferry::tokenizers
