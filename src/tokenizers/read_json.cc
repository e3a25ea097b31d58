// Reads tokenizer.json, or the older vocab.json and merges.txt. The vocabulary and the merges are taken from the parser
// one entry at a time, so the large lists never become a JSON tree. The tokenizer's other stages, such as its
// normalizer and pre-tokenizer, are then compared with what llama.cpp does.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "base/names.h"
#include "tokenizers/conventions.h"
#include "tokenizers/merges.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/pre_tokenizers.h"
#include "tokenizers/sentencepiece.h"
#include "tokenizers/tokenizer_json.h"
#include "tokenizers/unigram.h"
#include "tokenizers/wordpiece.h"

namespace ferry::tokenizers {
namespace {

using namespace std::string_view_literals;

// Collects the vocabulary and the merges as they are parsed.
class VocabularyBuilder {
 public:
  VocabularyBuilder(const Source& file, uint32_t size) : file_(file), size_(size) { tokenizer.tokens.reserve(size); }

  void add_token(Json& entry) {
    const std::optional<uint64_t> id = entry.as_unsigned();
    if (!id) fail_in(file_, "the id of the token {} is not a whole number", quote(entry.key));
    if (*id >= size_) return beyond_.push_back(std::move(entry.key));
    if (*id >= tokenizer.tokens.size()) tokenizer.tokens.resize(*id + 1);
    Token& token = tokenizer.tokens[*id];
    if (!token.text.empty())
      fail_in(file_, "the tokens {} and {} both have the id {}", quote(token.text), quote(entry.key), *id);
    token = {std::move(entry.key), 0, TokenType::kNormal};
  }

  // Takes an entry of Unigram's vocabulary, which is [text, score] and has the next id.
  void add_scored_token(Json& entry) {
    const bool is_pair = entry.items.size() == 2 && entry.items[0].kind == Json::Kind::kString;
    const std::optional<double> score = is_pair ? parse_number<double>(entry.items[1].text) : std::nullopt;
    if (!score || !(std::abs(*score) <= std::numeric_limits<float>::max()))
      fail_in(file_, "token {} is not a text and a score", tokenizer.tokens.size() + beyond_.size());
    if (tokenizer.tokens.size() >= size_) return beyond_.push_back(std::move(entry.items[0].text));
    tokenizer.tokens.push_back({std::move(entry.items[0].text), static_cast<float>(*score), TokenType::kNormal});
  }

  // Takes one of the two strings of a merge that is written as a pair.
  void add_part(const Json& part) {
    if (!parts_.empty()) parts_ += ' ';
    parts_ += part.text.find(' ') == std::string::npos ? part.text : replace_all(part.text, " ", "Ġ");
  }

  // Takes a merge that is written as "a b", or finishes a pair whose parts `add_part` has taken.
  void add_merge(const Json& entry) {
    const std::string& text = entry.kind == Json::Kind::kArray ? parts_ : entry.text;
    if (std::ranges::count(text, ' ') != 1 || text.front() == ' ' || text.back() == ' ')
      fail_in(file_, "merge {} is not of two tokens: {}", tokenizer.merges.size(), quote(text));
    tokenizer.merges.push_back(text);
    parts_.clear();
  }

  // Throws if the embedding has no row for an ordinary token. Only added tokens may lack one, as plain text never needs
  // them.
  void check_size(std::span<const AddedToken> added) {
    std::vector<std::string_view> texts;
    for (const AddedToken& token : added) texts.emplace_back(token.text);
    std::ranges::sort(texts);
    std::erase_if(beyond_, [&](const std::string& text) { return std::ranges::binary_search(texts, text); });
    if (!beyond_.empty()) {
      fail_in(file_, "the embedding has only {}, and so none for {}; is this the model's own tokenizer?",
              count_of(size_, "row"), quote_some(beyond_));
    }
    if (tokenizer.tokens.empty()) fail_in(file_, "the vocabulary is empty");
  }

  Tokenizer tokenizer;

 private:
  const Source& file_;
  uint32_t size_;
  std::vector<std::string> beyond_;
  std::string parts_;
};

bool has_step(const Config& root, std::string_view stage, std::string_view type) {
  return std::ranges::any_of(steps_of(root.find(stage)), [&](const Json* step) { return type_of(step) == type; });
}

// Metaspace puts no space before a text that starts with one, whereas SentencePiece does. transformers 5 makes up for
// that with this step, so the two together are what llama.cpp does.
bool doubles_leading_space(const Json* step, const Config& root) {
  return type_of(step) == "replace" && pattern_in(step, "Regex") == "\\A▁" && text_of(step->find("content")) == "▁▁" &&
         std::ranges::any_of(steps_of(root.find("pre_tokenizer")), add_space_prefix);
}

bool is_sentencepiece(const Config& root, const Config& model) {
  if (has_step(root, "pre_tokenizer", "bytelevel")) return false;
  return model.flag("byte_fallback") == true || std::ranges::any_of(steps_of(root.find("normalizer")), marks_spaces) ||
         std::ranges::any_of(steps_of(root.find("pre_tokenizer")), marks_spaces);
}

void make_pieces(Tokenizer& tokenizer, std::string_view unknown) {
  set_scores_from_merges(tokenizer);
  for (Token& token : tokenizer.tokens) {
    if (byte_of(token.text)) token.type = TokenType::kByte;
  }
  tokenizer.ids[kUnk] = tokenizer.find(unknown);
}

// Whether this pre-tokenizer step would split text inside a token of the vocabulary. llama.cpp skips the step, so it
// could produce that token where transformers cannot.
bool cuts_through_tokens(const Json* step, const Tokenizer& tokenizer) {
  const bool at_digits = type_of(step) == "digits";
  if (!at_digits && !(type_of(step) == "metaspace" && flag_of(step->find("split")) == true)) return false;
  return std::ranges::any_of(tokenizer.tokens, [&](const Token& token) {
    if (token.type != TokenType::kNormal || token.score == kNeverMerged) return false;
    return at_digits ? std::ranges::any_of(token.text, is_digit) : token.text.find(kSpaceMark, 1) != std::string::npos;
  });
}

// Sets add_space_prefix, and returns the types of the normalizer and pre-tokenizer steps that llama.cpp would not
// apply.
std::vector<std::string> read_sentencepiece_steps(const Config& root, Tokenizer& tokenizer) {
  std::vector<std::string> left_out;
  for (const std::string_view stage : {"normalizer", "pre_tokenizer"}) {
    for (const Json* step : steps_of(root.find(stage))) {
      tokenizer.add_space_prefix = tokenizer.add_space_prefix || add_space_prefix(step);
      // Splitting at spaces has no effect once the normalizer has replaced them all with U+2581.
      const bool only_cuts =
          (type_of(step) == "split" && pattern_in(step, "String") == " ") || type_of(step) == "digits";
      const bool is_known =
          marks_spaces(step) || add_space_prefix(step) || doubles_leading_space(step, root) || only_cuts;
      if (!is_known || cuts_through_tokens(step, tokenizer)) left_out.push_back(type_of(step));
    }
  }
  return left_out;
}

// Keeps the merges if GGUF's "gemma4" is the model's usual tokenizer and can hold this one. Otherwise the scores count.
void keep_or_drop_merges(Tokenizer& tokenizer, const FolderRequest& request) {
  if (conventions_of(request).keeps_merges && !tokenizer.add_space_prefix && !tokenizer.merges.empty())
    tokenizer.ids[kBos] = tokenizer.find("<bos>");
  if (tokenizer.ids[kBos]) {
    tokenizer.kind = Kind::kMergedPieces;
  } else {
    tokenizer.merges = std::vector<std::string>();
  }
}

// Sets the pre-tokenizer's name, which is `chosen` if the user gave one. Returns the normalizer steps that llama.cpp
// lacks.
std::vector<std::string> read_byte_level_steps(const Config& root, const Source& file, std::string_view chosen,
                                               Tokenizer& tokenizer) {
  std::vector<std::string> left_out;
  if (chosen.empty()) {
    const PreTokenizer* recognized =
        recognize_pre_tokenizer(root.find("pre_tokenizer"), has_step(root, "normalizer", "nfc"));
    if (recognized == nullptr) refuse_pre_tokenizer(file, "the pre-tokenizer");
    chosen = recognized->names[0];
    if (flag_of(steps_of(root.find("pre_tokenizer")).back()->find("add_prefix_space")) == true)
      left_out.emplace_back("add_prefix_space");
  }
  tokenizer.pre_tokenizer = chosen;
  const PreTokenizer* pre_tokenizer = find_pre_tokenizer(chosen);
  for (const Json* step : steps_of(root.find("normalizer"))) {
    if (type_of(step) != "nfc" || pre_tokenizer == nullptr || !pre_tokenizer->uses_nfc)
      left_out.push_back(type_of(step));
  }
  return left_out;
}

// Returns the type of the model, which older files leave to its members.
std::string model_type_in(const Config& model) {
  if (model.find("type") != nullptr) return model.text("type");
  if (model.find("merges") != nullptr) return "BPE";
  if (model.find("vocab")->kind == Json::Kind::kArray) return "Unigram";
  return model.find("continuing_subword_prefix") != nullptr ? "WordPiece" : "WordLevel";
}

Kind kind_of(const Config& root, const Config& model, const Source& file) {
  if (model.find("vocab") == nullptr) model.refuse("vocab", "an object, in \"model\"");
  const std::string type = model_type_in(model);
  if ((model.find("vocab")->kind == Json::Kind::kArray) != (type == "Unigram"))
    model.refuse("vocab", type == "Unigram" ? "a list of texts and scores" : "an object that gives each token's id");
  const std::string prefix = model.text("continuing_subword_prefix");
  if (type == "Unigram") return Kind::kUnigram;
  if (type == "WordPiece" && prefix == kContinuationMark) return Kind::kWordPiece;
  const bool marks_words = !prefix.empty() || !model.text("end_of_word_suffix").empty();
  if (type == "BPE" && !marks_words) return is_sentencepiece(root, model) ? Kind::kSentencePiece : Kind::kByteLevel;
  fail_in<UnsupportedError>(file,
                            "its model is {}{}; tensorferry takes SentencePiece's BPE, byte-level BPE, Unigram, and "
                            "WordPiece with the continuing_subword_prefix \"##\"",
                            quote(type), marks_words ? ", with other marks on parts of words" : "");
}

void read_bpe_model(const Config& root, const Config& model, const Source& file, const FolderRequest& request,
                    Tokenizer& tokenizer) {
  const bool has_pieces = tokenizer.kind == Kind::kSentencePiece;
  if (has_pieces) make_pieces(tokenizer, model.text("unk_token"));
  report_left_out_steps(has_pieces ? read_sentencepiece_steps(root, tokenizer)
                                   : read_byte_level_steps(root, file, request.pre_tokenizer, tokenizer),
                        Leniency::of(request));
  if (model.real("dropout").value_or(0) != 0)
    inexact(request, "llama.cpp has no dropout of merges, which {} asks for", kJsonFile);
  if (has_pieces && model.flag("byte_fallback") == false)
    inexact(request, "{} has byte_fallback set to false, and llama.cpp always falls back on bytes", kJsonFile);
  if (has_pieces) keep_or_drop_merges(tokenizer, request);
}

void read_unigram_model(const Config& model, const Source& file, VocabularyFile& read) {
  Tokenizer& tokenizer = read.tokenizer;
  take_character_map(tokenizer, file);
  const std::optional<uint32_t> unknown = tokenizer.ids[kUnk] = model.count("unk_id");
  if (unknown && (*unknown >= tokenizer.tokens.size() || tokenizer.tokens[*unknown].text.empty()))
    model.refuse("unk_id", "the id of a token");
  if (unknown) tokenizer.tokens[*unknown].type = TokenType::kUnknown;
  keep_last_of_repeats(tokenizer);
  for (Token& token : tokenizer.tokens) {
    if (byte_of(token.text)) token.type = TokenType::kByte;
  }
  read.has_byte_fallback = model.flag(kByteFallbackKey) == true;
  tokenizer.pipeline.set(kByteFallbackKey, json_flag(read.has_byte_fallback));
}

void read_wordpiece_model(const Config& model, Tokenizer& tokenizer) {
  tokenizer.ids[kUnk] = tokenizer.find(model.text("unk_token"));
  if (const auto longest = model.count(kLongestWordKey))
    tokenizer.pipeline.set(kLongestWordKey, json_integer(*longest));
}

}  // namespace

AddedToken added_token_from(const Config& entry, uint32_t id) {
  if (entry.text("content").empty()) entry.refuse("content", "the text of an added token");
  AddedToken token{id, entry.text("content"), entry.flag("special") == true};
  for (const auto& [name, flag] : kFlagNames) {
    if (entry.flag(name) == true) token.flags |= flag;
  }
  return token;
}

VocabularyFile read_json(const Source& file, const FolderRequest& request) {
  VocabularyBuilder lists(file, request.size);
  VocabularyFile read;
  const auto take = [&](std::span<const Json> around, Json& value) {
    if (around.size() == 2 && around[1].key == "added_tokens") {
      const Config entry(std::move(value), file.name());
      if (!entry.count("id")) entry.refuse("id", "that of an added token");
      read.added.push_back(added_token_from(entry, *entry.count("id")));
      return true;
    }
    if (around.size() < 3 || around[1].key != "model"sv) return false;
    if (around[2].key == "merges"sv) around.size() == 3 ? lists.add_merge(value) : lists.add_part(value);
    if (around[2].key != "vocab"sv) return true;
    const bool is_list = around[2].kind == Json::Kind::kArray;
    if (around.size() == 3) is_list ? lists.add_scored_token(value) : lists.add_token(value);
    return !is_list || around.size() != 4 || around[3].items.size() > 2;
  };
  const Config root(parse_json(text_file_as_utf8(read_whole(file, request.limits)), file.name(), request.limits, take),
                    file.name());
  const Config model = root.part("model");
  lists.tokenizer.kind = kind_of(root, model, file);
  lists.check_size(read.added);

  Tokenizer& tokenizer = read.tokenizer = std::move(lists.tokenizer);
  read_post_processor(root, read);
  read.prepends_by_normalizing = has_step(root, "normalizer", "prepend");
  for (const std::string_view stage : kStages)
    tokenizer.pipeline.set(stage, root.find(stage) != nullptr ? *root.find(stage) : Json());
  tokenizer.pipeline.set(kIgnoreMergesKey, json_flag(model.flag(kIgnoreMergesKey) == true));
  if (tokenizer.is_bpe()) read_bpe_model(root, model, file, request, tokenizer);
  if (tokenizer.kind == Kind::kUnigram) read_unigram_model(model, file, read);
  if (tokenizer.kind == Kind::kWordPiece) read_wordpiece_model(model, tokenizer);
  if (!tokenizer.is_bpe()) tokenizer.merges.clear();
  return read;
}

VocabularyFile read_vocabulary_and_merges(const Source& vocabulary, const Source& merges, std::string_view class_name,
                                          const FolderRequest& request) {
  VocabularyBuilder lists(vocabulary, request.size);
  parse_json(text_file_as_utf8(read_whole(vocabulary, request.limits)), vocabulary.name(), request.limits,
             [&](std::span<const Json> /*around*/, Json& value) {
               lists.add_token(value);
               return true;
             });
  lists.check_size({});

  VocabularyBuilder pairs(merges, 0);
  const std::string text = text_file_as_utf8(read_whole(merges, request.limits));
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    const Json line = json_text(trimmed(std::string_view(text).substr(start, end - start)));
    if (!line.text.empty() && !(start == 0 && line.text.starts_with("#version"))) pairs.add_merge(line);
  }

  VocabularyFile read;
  read.tokenizer = std::move(lists.tokenizer);
  read.tokenizer.merges = std::move(pairs.tokenizer.merges);
  read.tokenizer.pre_tokenizer =
      request.pre_tokenizer.empty() ? pre_tokenizer_of_class(class_name) : request.pre_tokenizer;
  if (read.tokenizer.pre_tokenizer.empty())
    refuse_pre_tokenizer(vocabulary, "the pre-tokenizer of " + quote(class_name));
  return read;
}

}  // namespace ferry::tokenizers
