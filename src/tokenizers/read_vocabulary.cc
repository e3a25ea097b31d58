// Chooses among the files of a folder that hold a vocabulary.
#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "base/names.h"
#include "tokenizers/encoder_classes.h"
#include "tokenizers/merges.h"
#include "tokenizers/sentencepiece.h"
#include "tokenizers/tekken.h"
#include "tokenizers/tiktoken.h"
#include "tokenizers/tokenizer_json.h"
#include "tokenizers/wordpiece.h"

namespace ferry::tokenizers {
namespace {

// Whether tokenizer.model (`pieces`) and tokenizer.json have the same vocabulary. Added tokens are not compared, since
// they may have been renamed, nor are byte tokens, since transformers respells Gemma's byte for a tab.
bool are_pieces_of(const Tokenizer& pieces, const VocabularyFile& json) {
  std::unordered_set<size_t> added;
  for (const AddedToken& token : json.added) added.insert(token.id);
  const std::vector<Token>& tokens = json.tokenizer.tokens;
  for (size_t id = 0; id < std::max(tokens.size(), pieces.tokens.size()); ++id) {
    if (added.contains(id)) continue;
    if (id >= std::min(tokens.size(), pieces.tokens.size())) return false;
    if (tokens[id].text != pieces.tokens[id].text && pieces.tokens[id].type != TokenType::kByte) return false;
  }
  return true;
}

// Mistral ends the name of a SentencePiece model with its version, as in "tokenizer.model.v3".
bool is_versioned_pieces_file(std::string_view name) { return glob_matches("tokenizer.model.v[0-9]*", name); }

const Attachment* latest_versioned_pieces(std::span<const Attachment> files) {
  const Attachment* latest = nullptr;
  for (const Attachment& file : files) {
    if (is_versioned_pieces_file(file.name) && (latest == nullptr || natural_less(latest->name, file.name)))
      latest = &file;
  }
  return latest;
}

class VocabularyReader {
 public:
  VocabularyReader(const FolderRequest& request, const Config& settings, std::string_view class_name)
      : request_(request), settings_(settings), class_name_(class_name) {}

  VocabularyFile read() {
    has_json_ ? read_json_and_pieces(*open(kJsonFile)) : read_other_vocabulary();
    return std::move(read_);
  }

 private:
  std::shared_ptr<const Source> open(std::string_view name) const { return open_attachment(request_.files, name); }

  // transformers runs tokenizer.json if there is one, so tokenizer.model is then used only if it agrees.
  void read_json_and_pieces(const Source& json) {
    read_ = read_json(json, request_);
    const auto model = tokenizer_.kind == Kind::kSentencePiece ? open(kSentencePieceFile) : nullptr;
    std::optional<Tokenizer> pieces = model ? read_sentencepiece(*model, request_) : std::nullopt;
    if (pieces && pieces->is_bpe() && pieces->unsupported_features.empty() && are_pieces_of(*pieces, read_))
      take_pieces(std::move(*pieces), *model);
  }

  void read_other_vocabulary() {
    const std::shared_ptr<const Source> model = open(kSentencePieceFile);
    const bool has_ranks = model && is_tiktoken(*model);
    if (model && !has_ranks && read_pieces(*model)) return;
    if (open(kVocabularyFile) && open(kMergesFile)) {
      read_ = read_vocabulary_and_merges(*open(kVocabularyFile), *open(kMergesFile), class_name_, request_);
    } else if (const std::shared_ptr<const Source> tekken = open(kTekkenFile)) {
      read_ = read_tekken(*tekken, request_);
    } else if (const Attachment* versioned = latest_versioned_pieces(request_.files)) {
      const std::shared_ptr<const Source> file = versioned->open();
      if (!read_pieces(*file)) fail_in(*file, "it is not a SentencePiece model; download this file again");
      tokenizer_.matches_sentencepiece_file = false;
      add_mistral_template(std::string_view(versioned->name).substr(kSentencePieceFile.size() + 1), read_);
    } else if (const std::shared_ptr<const Source> ranks = has_ranks ? model : open(kTiktokenFile)) {
      read_ = read_tiktoken(*ranks, settings_, request_);
    } else if (!model) {
      read_encoders_vocabulary();
    } else {
      fail_in(*model, "it is not a SentencePiece model or a tiktoken file; add the model's {}, or download it again",
              kJsonFile);
    }
  }

  void read_encoders_vocabulary() {
    const EncoderClass* built = find_encoder_class(class_name_);
    const bool is_fairseqs = open(kFairseqPiecesFile) != nullptr;
    const std::shared_ptr<const Source> pieces = open(is_fairseqs ? kFairseqPiecesFile : kT5PiecesFile);
    const std::shared_ptr<const Source> lines = open(kWordPieceFile);
    if (lines && (!pieces || (built != nullptr && built->kind == Kind::kWordPiece))) {
      read_ = read_wordpieces(*lines, request_);
      read_.implied_class = kBertClass;
      return;
    }
    if (!read_pieces(*pieces)) fail_in(*pieces, "it is not a SentencePiece model; download this file again");
    if (tokenizer_.kind != Kind::kUnigram)
      fail_in<UnsupportedError>(*pieces, "its model is not Unigram, so its ids are unknown; add the {}", kJsonFile);
    read_.implied_class = is_fairseqs ? kXlmRobertaClass : kT5Class;
  }

  // Returns false if the file is not a SentencePiece model.
  bool read_pieces(const Source& file) {
    std::optional<Tokenizer> pieces = read_sentencepiece(file, request_);
    if (pieces) take_pieces(std::move(*pieces), file);
    return pieces.has_value();
  }

  // Takes the vocabulary from tokenizer.model, which unlike tokenizer.json has the tokens' types and original scores.
  void take_pieces(Tokenizer pieces, const Source& file) {
    if (pieces.base_size() > request_.size) refuse_as_too_large(file, pieces.tokens.size(), request_);
    pieces.matches_sentencepiece_file = pieces.tokens.size() <= request_.size;
    if (has_json_ && !merge_alike(pieces, tokenizer_)) {
      for (size_t id = 0; id < std::min(pieces.tokens.size(), tokenizer_.tokens.size()); ++id)
        pieces.tokens[id].score = tokenizer_.tokens[id].score;
      pieces.matches_sentencepiece_file = false;
    }
    if (has_json_) {
      pieces.add_space_prefix = tokenizer_.add_space_prefix;
      pieces.pipeline = std::move(tokenizer_.pipeline);
    }
    tokenizer_ = std::move(pieces);
    read_.has_byte_fallback = std::ranges::count(tokenizer_.tokens, TokenType::kByte, &Token::type) != 0;
  }

  const FolderRequest& request_;
  const Config& settings_;
  std::string_view class_name_;
  bool has_json_ = has_attachment(request_.files, kJsonFile);
  VocabularyFile read_;
  Tokenizer& tokenizer_ = read_.tokenizer;
};

}  // namespace

bool has_tokenizer(std::span<const Attachment> files) {
  const auto has = [&](std::string_view name) { return has_attachment(files, name); };
  return has(kJsonFile) || has(kSentencePieceFile) || (has(kVocabularyFile) && has(kMergesFile)) || has(kTekkenFile) ||
         has(kTiktokenFile) || has(kWordPieceFile) || has(kT5PiecesFile) || has(kFairseqPiecesFile) ||
         latest_versioned_pieces(files) != nullptr;
}

bool is_mistral_file(std::string_view name) { return name == kTekkenFile || is_versioned_pieces_file(name); }

VocabularyFile read_vocabulary(const FolderRequest& request, const Config& settings, std::string_view class_name) {
  return VocabularyReader(request, settings, class_name).read();
}

}  // namespace ferry::tokenizers
