#include <algorithm>

#include "base/fail.h"
#include "tokenizers/chat_templates.h"
#include "tokenizers/encoder_classes.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/sentencepiece.h"
#include "tokenizers/tokenizer_json.h"
#include "tokenizers/wordpiece.h"

namespace ferry::tokenizers {
namespace {

// Completes the settings of a tokenizer that puts tokens around each text, as the encoders' do.
void add_encoder_settings(const Tokenizer& tokenizer, Json& settings) {
  const bool is_wordpiece = tokenizer.kind == Kind::kWordPiece;
  if (is_wordpiece && tokenizer.pipeline.items.empty() && !tokenizer.add_sep_token) {
    settings.set("tokenizer_class", json_text(kBertClass));
    settings.set("do_lower_case", json_flag(tokenizer.lowercase));
    if (tokenizer.strip_accents != tokenizer.lowercase)
      settings.set("strip_accents", json_flag(tokenizer.strip_accents));
  }
  if (tokenizer.add_bos_token && tokenizer.add_eos_token && tokenizer.ids[kSep])
    settings.set("cls_token", json_text(tokenizer.tokens[*tokenizer.ids[kBos]].text));
  const EncoderClass* built = find_encoder_class(settings.find("tokenizer_class")->text);
  if (built == nullptr) return;
  // The class knows its inputs and its post-processor, and BERT's has no BOS or EOS.
  Json kept = json_object();
  restore_settings(tokenizer, kept);
  std::erase_if(settings.items, [&](const Json& member) {
    if (member.key == "model_input_names") return kept.find(member.key) == nullptr;
    if (member.key == "bos_token" || member.key == "eos_token") return is_wordpiece && !built->doubles_separator;
    return member.key == "add_bos_token" || member.key == "add_eos_token";
  });
}

// Returns the SentencePiece model from which XLM-RoBERTa's class makes this vocabulary.
std::optional<std::string> fairseq_pieces_file(Tokenizer tokenizer) {
  std::vector<Token>& tokens = tokenizer.tokens;
  tokens[1] = tokens[3];
  tokens[3] = tokens[2];
  tokens[2] = tokens[0];
  tokens.erase(tokens.begin());
  tokenizer.ids = {};
  for (uint32_t id = 0; const Role role : {kUnk, kBos, kEos}) tokenizer.ids[role] = id++;
  return sentencepiece_file(tokenizer, tokenizer.base_size());
}

// Returns the name and the contents of the file that the tokenizer's original library reads, if there is one.
std::pair<std::string_view, std::optional<std::string>> native_file(const Tokenizer& tokenizer) {
  if (tokenizer.kind == Kind::kWordPiece)
    return {kWordPieceFile, wordpieces_file(std::span(tokenizer.tokens).first(vocabulary_size(tokenizer)))};
  const bool is_unigram = tokenizer.kind == Kind::kUnigram;
  if (!is_unigram && tokenizer.kind != Kind::kSentencePiece) return {};
  if (is_unigram && has_fairseq_ids(tokenizer)) return {kFairseqPiecesFile, fairseq_pieces_file(tokenizer)};
  const bool is_t5s = is_unigram && tokenizer.add_eos_token && !tokenizer.add_bos_token;
  return {is_t5s ? kT5PiecesFile : kSentencePieceFile, sentencepiece_file(tokenizer, tokenizer.base_size())};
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
  add_encoder_settings(tokenizer, settings);
  Json added = json_object();
  for (size_t id = 0; id < tokenizer.tokens.size(); ++id) {
    if (!is_added(tokenizer.tokens[id].type)) continue;
    added.items.push_back(entry_of(tokenizer.tokens[id]));
    added.items.back().key = std::to_string(id);
  }
  settings.set("added_tokens_decoder", std::move(added));
  if (!tokenizer.templates.empty()) settings.set("chat_template", templates_json(tokenizer.templates));
  return settings;
}

}  // namespace

std::vector<Attachment> write_folder(const Tokenizer& tokenizer, uint32_t context) {
  std::vector<Attachment> files;
  // This file comes first, so that its copies of the vocabulary are gone before tokenizer.json is in memory.
  if (auto [name, contents] = native_file(tokenizer); contents)
    files.push_back(text_attachment(name, std::move(*contents)));
  files.insert(files.begin(), {text_attachment(kJsonFile, json_file(tokenizer)),
                               json_attachment(kSettingsFile, settings_of(tokenizer, context))});
  return files;
}

}  // namespace ferry::tokenizers
