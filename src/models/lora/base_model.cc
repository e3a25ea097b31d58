#include "models/lora/base_model.h"

namespace ferry::lora {
namespace {

std::string name_for_messages(const Archive& base) { return base.files.empty() ? "the source" : base.files[0]; }

}  // namespace

models::Model read_leniently(const Archive& file, const Limits& limits, std::vector<Tensor>* unmatched) {
  const WarningHandler quiet;
  return models::read_gguf(file, {name_for_messages(file), limits, quiet, true, unmatched});
}

models::Model read_without_tokenizer(Archive file, const Limits& limits, std::vector<Tensor>* unmatched) {
  file.metadata.set(std::string(tokenizers::kModelKey), std::string(tokenizers::kNoVocabulary[0]));
  return read_leniently(file, limits, unmatched);
}

models::Model read_folder_leniently(const Archive& folder, const Limits& limits) {
  const WarningHandler quiet;
  std::vector<Tensor> unmatched;
  return models::read_folder(folder, {.with_tokenizer = false},
                             {name_for_messages(folder), limits, quiet, true, &unmatched});
}

std::vector<models::LeftOut> unused_weights(const models::Model& model, models::Sources sources) {
  std::vector<models::LeftOut> rules =
      models::list_weights(*model.family, model.config, sources, model.family->body).left_out;
  std::erase_if(rules, [](const models::LeftOut& rule) { return !rule.warning.empty(); });
  return rules;
}

}  // namespace ferry::lora
