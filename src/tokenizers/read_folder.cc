// Reads the tokenizer of a Hugging Face folder, which is spread over many files that may disagree. The steps
// settle each disagreement as transformers does:
//
//   1. Take the vocabulary from the file that counts (read_vocabulary.cc).
//   2. Put the added tokens from all files at their ids.
//   3. Find the BOS, the EOS and the other special tokens.
//   4. Compare the normalizer and the pre-tokenizer with llama.cpp's.
//   5. Decide whether a BOS, an EOS or a space is added to each text, and read the chat templates.
#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "base/names.h"
#include "tokenizers/chat_templates.h"
#include "tokenizers/conventions.h"
#include "tokenizers/encoder_classes.h"
#include "tokenizers/merges.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/pre_tokenizers.h"
#include "tokenizers/settle_pre_tokenizer.h"
#include "tokenizers/token_flags.h"
#include "tokenizers/tokenizer_json.h"
#include "tokenizers/unigram.h"
#include "tokenizers/wordpiece.h"

namespace ferry::tokenizers {
namespace {

constexpr float kAddedScore = -1000;
constexpr std::string_view kEndOfText = "<|endoftext|>";

// llama.cpp's converter treats tokens of these forms as control tokens, even if they are not marked as special.
bool looks_special(std::string_view text) {
  const auto is_between = [&](std::string_view start, std::string_view end) {
    return text.starts_with(start) && text.ends_with(end);
  };
  return text == "<pad>" || text == "<mask>" || text == "<2mass>" || text == "[@BOS@]" || is_between("<|", "|>") ||
         is_between("<｜", "｜>") || is_between("<unused", ">");
}

class FolderReader {
 public:
  explicit FolderReader(const FolderRequest& request)
      : request_(request), settings_(Config::read(request.files, kSettingsFile, request.limits)) {
    settings_.add_defaults(Config::read(request.files, kSpecialFile, request.limits).json());
    named_class_ = settings_.text("tokenizer_class");
    // A model that borrows another family's tokenizer may say so in config.json.
    const Json* in_config = request.model_config.find("tokenizer_class");
    if (named_class_.empty() && in_config != nullptr && find_encoder_class(in_config->text) != nullptr)
      named_class_ = in_config->text;
    class_name_ = named_class_.empty() ? request.default_class : named_class_;
  }

  Tokenizer read() {
    take_vocabulary();
    add_tokens();
    if (const auto invalid = merges_without_result(tokenizer_, invalid_merges(tokenizer_)); !invalid.empty())
      inexact(request_, "the vocabulary lacks the results of these merges: {}", quote_some(invalid));
    name_encoders_tokens();
    find_roles();
    settle_stages();
    if (auto templates = read_templates(request_, settings_); !templates.empty())
      tokenizer_.templates = std::move(templates);
    if (tokenizer_.templates.empty() && read_.unknown_chat_format) {
      warn(request_.on_warning,
           "the chat format of Mistral's tokenizer {} is unknown, so there is no chat template; "
           "put one in {}",
           quote(*read_.unknown_chat_format), kTemplateFile);
    }
    read_flags();
    settle_pairs(read_, request_);
    save_settings();
    check_absent_bos();
    return std::move(tokenizer_);
  }

 private:
  void take_vocabulary() {
    read_ = read_vocabulary(request_, settings_, class_name_);
    settle_class();
    if (encoder_class_ != nullptr && !has_json_ && tokenizer_.kind == Kind::kUnigram)
      renumber_pieces(*encoder_class_, settings_, request_, read_);
    tokenizer_.tokens.resize(request_.size);
    settings_.add_defaults(read_.settings);
    // GPT-2's own folder leaves its one special token to the tokenizer class.
    if (model_type_of(request_) == "gpt2" && class_name_.starts_with("GPT2") && tokenizer_.find(kEndOfText)) {
      const Json text = json_text(kEndOfText);
      settings_.add_defaults(json_object({{"bos_token", text}, {"eos_token", text}, {"unk_token", text}}));
    }
    if (!has_json_ && !read_.follows_remote_code && settings_.find("auto_map") != nullptr)
      inexact(request_, "the auto_map of {} names the tokenizer's own code, which the output will not run",
              kSettingsFile);
  }

  // An encoder's class counts only for its own kind of vocabulary.
  void settle_class() {
    encoder_class_ = find_encoder_class(class_name_);
    if (encoder_class_ != nullptr && encoder_class_->kind != tokenizer_.kind) encoder_class_ = nullptr;
    if (read_.implied_class.empty() || (encoder_class_ != nullptr && !named_class_.empty())) return;
    if (!named_class_.empty() && !named_class_.starts_with("PreTrainedTokenizer") &&
        named_class_ != "TokenizersBackend")
      inexact(request_, "the tokenizer_class is {}, but the output will tokenize as {} does; add the model's {}",
              quote(named_class_), read_.implied_class, kJsonFile);
    if (encoder_class_ == nullptr) encoder_class_ = find_encoder_class(read_.implied_class);
    class_name_ = encoder_class_->name;
  }

  // Puts the special tokens that the class or the algorithm dictates into the settings, where `find_roles` looks first.
  void name_encoders_tokens() {
    if (encoder_class_ != nullptr) apply_class(*encoder_class_, settings_, read_);
    if (tokenizer_.kind == Kind::kWordPiece) name_wordpiece_frame();
    if (!tokenizer_.is_bpe()) {
      // Only a WordPiece class gives the model the unk_token of the settings.
      const uint32_t id = tokenizer_.ids[kUnk].value_or(request_.size);
      if (id < request_.size && (tokenizer_.kind == Kind::kUnigram || encoder_class_ == nullptr))
        settings_.set("unk_token", json_text(tokenizer_.tokens[id].text));
      require_token("unk_token", token_in(settings_.find("unk_token")));
    }
    if (encoder_class_ == nullptr && tokenizer_.kind != Kind::kWordPiece) return;
    for (const std::string& text : read_.before) require_token("cls_token", text);
    for (const std::string& text : read_.after) require_token("sep_token or eos_token", text);
  }

  // llama.cpp's WordPiece puts the BOS and the separator around each text, whatever the flags say.
  void name_wordpiece_frame() {
    if (read_.before.empty() || read_.after.empty())
      inexact(request_, "llama.cpp always puts a cls_token and a sep_token around a text, and this tokenizer does not");
    if (read_.before.empty()) read_.before = {"[CLS]"};
    if (read_.after.empty()) read_.after = {"[SEP]"};
    settings_.set("bos_token", json_text(read_.before[0]));
    for (const std::string_view key : {"eos_token", "sep_token"}) settings_.set(key, json_text(read_.after[0]));
  }

  void require_token(std::string_view role, std::string_view text) const {
    if (tokenizer_.find(text)) return;
    fail<FormatError>("the vocabulary lacks its {}{}; is the tokenizer's file whole, and the model's own?", role,
                      text.empty() ? "" : ", " + quote(text));
  }

  void settle_stages() {
    const Leniency leniency = Leniency::of(request_);
    if (tokenizer_.kind == Kind::kWordPiece)
      settle_wordpiece(tokenizer_, encoder_class_ != nullptr ? &settings_ : nullptr, leniency);
    if (tokenizer_.kind == Kind::kUnigram) {
      settle_unigram(tokenizer_, encoder_class_ != nullptr, leniency);
      if (encoder_class_ != nullptr && encoder_class_->doubles_separator && settings_.flag("add_prefix_space") == false)
        inexact(request_, "the tokenizer has add_prefix_space set to false, but llama.cpp will add that space");
      // The encoders' classes turn the fallback off. UMT5 has it, and llama.cpp lacks it in every GGUF of that model.
      if (read_.has_byte_fallback && encoder_class_ == nullptr && model_type_of(request_) != "umt5")
        inexact(request_, "llama.cpp's Unigram has no byte_fallback, so a rare character will become the unk_token");
    }
    check_token_flags(tokenizer_, flags_that_matter(), leniency);
    if (tokenizer_.kind == Kind::kByteLevel) settle_pre_tokenizer(tokenizer_, class_name_, settings_, request_);
  }

  std::vector<AddedToken> added_in_settings() const {
    std::vector<AddedToken> added;
    const Config older = Config::read(request_.files, kAddedFile, request_.limits);
    for (const Json& entry : older.json().items) {
      const std::optional<uint32_t> id = parse_number<uint32_t>(entry.text);
      if (!id || entry.key.empty()) older.refuse(entry.key, "a token's id");
      added.push_back({*id, entry.key, false, tokenizer_.kind == Kind::kWordPiece ? uint8_t{kNormalized} : uint8_t{0}});
    }
    const Config decoder = settings_.part("added_tokens_decoder");
    for (const Json& entry : decoder.json().items) {
      const std::optional<uint32_t> id = parse_number<uint32_t>(entry.key);
      if (!id) decoder.refuse(entry.key, "under a token's id");
      added.push_back(added_token_from({entry, decoder.where()}, *id));
    }
    return added;
  }

  // Collects the added tokens from all files. If there is a tokenizer.json, the other files only fill its unused ids.
  std::map<uint32_t, AddedToken> all_added() {
    std::map<uint32_t, AddedToken> by_id;
    for (AddedToken& token : added_in_settings()) {
      const bool is_free = token.id >= request_.size || tokenizer_.tokens[token.id].text.empty();
      if (!has_json_ || is_free || tokenizer_.tokens[token.id].text == token.text) by_id[token.id] = std::move(token);
    }
    for (AddedToken& token : read_.added) {
      AddedToken& known = by_id[token.id];
      token.special = token.special || (known.special && known.text == token.text);
      known = std::move(token);
    }
    return by_id;
  }

  void add_tokens() {
    std::unordered_set<std::string> special;
    for (const std::string_view key : {"additional_special_tokens", "extra_special_tokens"}) {
      for (const Json& item : settings_.list(key)) special.insert(token_in(&item));
    }
    std::vector<std::string> beyond;
    for (auto& [id, added] : all_added()) {
      added.special = added.special || special.contains(added.text);
      id < request_.size ? add_token(added) : beyond.push_back(added.text);
    }
    // With vocab.txt, a special token such as [unused1] has no entry among the added tokens.
    for (Token& token : tokenizer_.is_bpe() || special.empty() ? std::span<Token>() : std::span(tokenizer_.tokens)) {
      if (token.type == TokenType::kNormal && !token.text.empty() && special.contains(token.text))
        token.type = TokenType::kControl;
    }
    // transformers gives the next free id to a special token that has no id in any file.
    if (!special.empty() && !tokenizer_.tokens.empty() && tokenizer_.tokens.back().text.empty()) {
      for (const Token& token : tokenizer_.tokens) special.erase(token.text);
      for (const std::string& text : beyond) special.erase(text);
      std::vector<std::string> unnumbered(special.begin(), special.end());
      std::ranges::sort(unnumbered);
      if (!unnumbered.empty())
        inexact(request_, "these special tokens have no id, and are left out: {}; save the tokenizer again",
                quote_some(unnumbered));
    }
    if (!beyond.empty())
      warn(request_.on_warning, "the embedding has no row for these tokens, so they are left out: {}",
           quote_some(beyond));
  }

  // Returns the token flags that change this tokenizer's results, and that are not a known difference of llama.cpp.
  int flags_that_matter() const {
    // transformers builds Llama's tokenizer classes without the normalizer that prepends a space.
    const bool prepends = read_.prepends_by_normalizing && class_name_.find("LlamaTokenizer") == std::string::npos;
    // Phi-4 is also published with Llama's architecture, and then has only <|im_sep|> to tell it by.
    const bool is_phi4 = tokenizer_.kind == Kind::kByteLevel &&
                         (conventions_of(request_).strips_spaces || tokenizer_.find("<|im_sep|>"));
    const bool drops_spaces = tokenizer_.kind == Kind::kWordPiece || tokenizer_.remove_extra_whitespaces;
    return kSingleWord | (is_phi4 || drops_spaces ? 0 : kLeftStrip | kRightStrip) | (prepends ? kNormalized : 0);
  }

  void add_token(const AddedToken& added) {
    Token& token = tokenizer_.tokens[added.id];
    token.flags = added.flags;
    if (token.text == added.text && (token.type == TokenType::kByte || token.type == TokenType::kUnknown)) return;
    if (token.text != added.text) {
      token.text = added.text;
      token.score = kAddedScore;
      tokenizer_.matches_sentencepiece_file = false;
    }
    token.type = added.special || looks_special(added.text) ? TokenType::kControl : TokenType::kUserDefined;
    if (token.type == TokenType::kControl && !added.special) token.flags |= kNotSpecial;
    if (tokenizer_.kind == Kind::kSentencePiece && added.text.find(kSpaceMark) != std::string::npos &&
        added.text.find(' ') == std::string::npos)
      token.flags |= kHasSpaceMarks;
  }

  // Returns the ids under `key` that belong to a token. Some configs use -1 for "none".
  std::vector<uint32_t> ids_in(const Config& config, const std::string& key) const {
    std::vector<uint32_t> ids;
    for (const Json& item : config.list(key)) {
      const std::optional<int64_t> id = integer_of(&item);
      if (!id) config.refuse(key, "a token's id, or a list of them");
      if (*id >= 0 && *id < request_.size && !tokenizer_.tokens[static_cast<size_t>(*id)].text.empty())
        ids.push_back(static_cast<uint32_t>(*id));
    }
    return ids;
  }

  // Finds the id of one special token. In order of precedence, the sources are its text in tokenizer_config.json, its
  // id in config.json, its id in generation_config.json, and the id that the vocabulary file gave it.
  void find_role(size_t role, const Config& generation) {
    const std::string key = fmt::format("{}_token", kRoleNames[role].folder);
    const std::string named = token_in(settings_.find(key));
    std::optional<uint32_t>& id = tokenizer_.ids[role];
    if (id && (*id >= request_.size || tokenizer_.tokens[*id].text.empty())) id.reset();
    for (const Config* config : {&generation, &request_.model_config}) {
      if (const std::vector<uint32_t> ids = ids_in(*config, key + "_id"); !ids.empty()) id = ids[0];
    }
    if (const std::optional<uint32_t> found = tokenizer_.find(named)) {
      id = found;
      TokenType& type = tokenizer_.tokens[*id].type;
      if (type == TokenType::kNormal || type == TokenType::kUserDefined) type = TokenType::kControl;
      tokenizer_.tokens[*id].flags &= static_cast<uint8_t>(~kNotSpecial);
    } else if (!named.empty() && role == kEos) {
      inexact(request_, "the {}, {}, is not in the vocabulary, so the model would stop at another", key, quote(named));
    } else if (!named.empty() && role == kBos) {
      absent_bos_ = named;
    } else if (!named.empty()) {
      warn(request_.on_warning, "the {}, {}, is not in the vocabulary", key, quote(named));
    }
    if (id && role == kUnk && tokenizer_.has_pieces()) tokenizer_.tokens[*id].type = TokenType::kUnknown;
  }

  void find_roles() {
    const Config generation = Config::read(request_.files, kGenerationFile, request_.limits);
    for (size_t role = 0; role < kRoles; ++role) find_role(role, generation);
    if (tokenizer_.kind == Kind::kWordPiece) return;  // BERT's configs often have the EOS of another vocabulary.
    // Every EOS id in generation_config.json ends generation. Without that list, config.json's ids count, but only
    // those of added tokens, since an ordinary token there is a stale or default value.
    const bool is_stated = generation.find("eos_token_id") != nullptr;
    std::vector<uint32_t> stops = std::exchange(tokenizer_.other_eos_ids, {});  // The vocabulary's own come first.
    for (const uint32_t id : ids_in(is_stated ? generation : request_.model_config, "eos_token_id")) {
      if (is_stated || is_added(tokenizer_.tokens[id].type)) stops.push_back(id);
    }
    std::unordered_set<uint32_t> seen;
    for (const uint32_t id : stops) {
      if (id != tokenizer_.ids[kEos] && seen.insert(id).second) tokenizer_.other_eos_ids.push_back(id);
    }
  }

  // Returns whether the BOS or EOS (`role`) is added to each text. `around` lists the tokens that the post-processor
  // puts before the text (for the BOS) or after it (for the EOS). As in transformers 5, the settings add_bos_token and
  // add_eos_token count only if there is no post-processor, and `otherwise` is their default.
  bool adds(Role role, const std::vector<std::string>& around, bool otherwise) {
    const std::optional<bool> flag = settings_.flag(fmt::format("add_{}_token", kRoleNames[role].folder));
    if (read_.has_post_processor ? around.empty() : !flag.value_or(otherwise)) return false;
    std::optional<uint32_t>& id = tokenizer_.ids[role];
    const std::optional<uint32_t> put = around.empty() ? id : tokenizer_.find(around[0]);
    if (put && settings_.find(fmt::format("{}_token", kRoleNames[role].folder)) == nullptr) id = put;
    // llama.cpp can append only its EOS. So the appended token becomes the EOS, and the old EOS still ends generation.
    if (role == kEos && put && id && put != id && around.size() == 1) {
      std::erase(tokenizer_.other_eos_ids, *put);
      tokenizer_.other_eos_ids.push_back(*std::exchange(id, put));
    }
    if (around.size() <= 1 && put == id) return id.has_value();
    inexact(request_, "the output can only put the {}_token beside each text, and not {}", kRoleNames[role].folder,
            quote_some(around));
    tokenizer_.pipeline.set(kPostProcessor, read_.post_processor);
    return put == id && id.has_value();
  }

  // GLM-4 starts each text with two tokens, and llama.cpp can add only one. Its chat templates write both themselves.
  bool leaves_prefix_to_prompts() {
    if (read_.before != std::vector<std::string>{"[gMASK]", "<sop>"}) return false;
    tokenizer_.pipeline.set(kPostProcessor, read_.post_processor);
    if (tokenizer_.templates.empty())
      warn(request_.on_warning, "llama.cpp cannot add GLM's two first tokens, so start each prompt with [gMASK]<sop>");
    return true;
  }

  void read_flags() {
    tokenizer_.add_bos_token = !leaves_prefix_to_prompts() && adds(kBos, read_.before, tokenizer_.add_bos_token);
    tokenizer_.add_eos_token = adds(kEos, read_.after, false);
    // Gemma's and Llama's tokenizer classes override the vocabulary file's setting for the leading space.
    if (class_name_.starts_with("Gemma") && tokenizer_.is_bpe()) tokenizer_.add_space_prefix = false;
    if (class_name_.starts_with("Llama") && tokenizer_.kind == Kind::kSentencePiece)
      tokenizer_.add_space_prefix = settings_.flag("add_prefix_space").value_or(tokenizer_.add_space_prefix);
    if (tokenizer_.kind == Kind::kByteLevel && !pre_tokenizer_of_class(class_name_).empty() &&
        settings_.flag("add_prefix_space") == true)
      inexact(request_,
              "llama.cpp has no add_prefix_space for byte-level BPE, so the first word will get other tokens");
    if (settings_.flag("split_special_tokens") == true)
      inexact(request_, "llama.cpp has no split_special_tokens, so the text of a special token will get its id");
  }

  void save_settings() {
    // Any other class would build BPE from a WordPiece or Unigram vocabulary, and the reverse.
    if (encoder_class_ != nullptr || !tokenizer_.is_bpe() || find_encoder_class(class_name_) != nullptr)
      settings_.set("tokenizer_class", encoder_class_ != nullptr ? json_text(class_name_) : Json());
    // A decoder's model_max_length is its context length, which GGUF has a key for.
    for (const std::string_view key : {"model_max_length", "model_input_names"}) {
      if (tokenizer_.is_bpe() && !tokenizer_.add_eos_token) settings_.set(key, Json());
    }
    // Qwen3.5's folders name Qwen2's class, which would replace the pattern in a folder made from the GGUF.
    if (tokenizer_.pre_tokenizer == "qwen35") settings_.set("tokenizer_class", Json());
    keep_settings(settings_, tokenizer_);
  }

  // A BOS that the vocabulary lacks matters only if the tokenizer or a chat template puts it before a text.
  void check_absent_bos() const {
    if (absent_bos_.empty()) return;
    const auto names_bos = [](const ChatTemplate& one) { return one.text.find("bos_token") != std::string::npos; };
    const bool is_used = tokenizer_.add_bos_token || settings_.flag("add_bos_token") == true ||
                         std::ranges::any_of(tokenizer_.templates, names_bos);
    inexact(Leniency{request_.allow_inexact || !is_used, request_.on_warning},
            "the bos_token, {}, is not in the vocabulary{}", quote(absent_bos_),
            is_used ? ", so texts would start with another" : "");
  }

  const FolderRequest& request_;
  Config settings_;
  std::string absent_bos_;   // The text of the bos_token, if the vocabulary lacks it.
  std::string named_class_;  // The tokenizer class that the folder names, or empty.
  std::string class_name_;
  const EncoderClass* encoder_class_ = nullptr;
  bool has_json_ = has_attachment(request_.files, kJsonFile);
  VocabularyFile read_;
  Tokenizer& tokenizer_ = read_.tokenizer;
};

}  // namespace

bool is_tokenizer_file(std::string_view name) {
  constexpr std::string_view kNames[] = {
      kJsonFile,      kSentencePieceFile, kSettingsFile,     kVocabularyFile,        kMergesFile,
      kAddedFile,     kSpecialFile,       kTemplateFile,     kProcessorTemplateFile, kTiktokenFile,
      kWordPieceFile, kT5PiecesFile,      kFairseqPiecesFile};
  return std::ranges::count(kNames, name) != 0 || name.starts_with(kTemplatesFolder) || is_mistral_file(name);
}

std::string token_in(const Json* value) {
  if (value != nullptr && value->kind == Json::Kind::kObject) value = value->find("content");
  return value != nullptr && value->kind == Json::Kind::kString ? value->text : "";
}

Tokenizer read_folder(const FolderRequest& request) { return FolderReader(request).read(); }

}  // namespace ferry::tokenizers
