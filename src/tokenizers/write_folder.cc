#include <algorithm>

#include "base/fail.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/sentencepiece.h"
#include "tokenizers/tokenizer_json.h"

namespace ferry::tokenizers {
namespace {

Json templates_of(const Tokenizer& tokenizer) {
  if (tokenizer.templates.size() == 1 && tokenizer.templates[0].name == "default")
    return json_text(tokenizer.templates[0].text);
  Json list = json_array();
  for (const auto& [name, text] : tokenizer.templates)
    list.items.push_back(json_object({{"name", json_text(name)}, {"template", json_text(text)}}));
  return list;
}

Json settings_of(const Tokenizer& tokenizer, uint32_t context) {
  Json settings = json_object({{"tokenizer_class", json_text("PreTrainedTokenizerFast")},
                               {"model_max_length", json_integer(context)},
                               {"model_input_names", json_array({json_text("input_ids"), json_text("attention_mask")})},
                               {"clean_up_tokenization_spaces", json_flag(false)},
                               {"add_bos_token", json_flag(tokenizer.add_bos_token)},
                               {"add_eos_token", json_flag(tokenizer.add_eos_token)}});
  // An explicit null keeps a tokenizer class from adding its own default token.
  for (size_t role = 0; role < kRoles; ++role) {
    const std::optional<uint32_t> id = tokenizer.ids[role];
    settings.set(fmt::format("{}_token", kRoleNames[role].folder), id ? json_text(tokenizer.tokens[*id].text) : Json());
  }
  restore_settings(tokenizer, settings);
  Json added = json_object();
  for (size_t id = 0; id < tokenizer.tokens.size(); ++id) {
    if (!is_added(tokenizer.tokens[id].type)) continue;
    added.items.push_back(entry_of(tokenizer.tokens[id]));
    added.items.back().key = std::to_string(id);
  }
  settings.set("added_tokens_decoder", std::move(added));
  if (!tokenizer.templates.empty()) settings.set("chat_template", templates_of(tokenizer));
  return settings;
}

}  // namespace

std::vector<Attachment> write_folder(const Tokenizer& tokenizer, uint32_t context) {
  std::vector<Attachment> files = {text_attachment(kJsonFile, json_file(tokenizer)),
                                   json_attachment(kSettingsFile, settings_of(tokenizer, context))};
  if (tokenizer.kind != Kind::kSentencePiece) return files;
  if (std::optional<std::string> pieces = sentencepiece_file(tokenizer, tokenizer.base_size()))
    files.push_back(text_attachment(kSentencePieceFile, std::move(*pieces)));
  return files;
}

}  // namespace ferry::tokenizers
