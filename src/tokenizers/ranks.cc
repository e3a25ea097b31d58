// A token needs only one merge. Wherever tiktoken produces a token, no merge has crossed that token's ends, so the
// merges inside it are those that its bytes would get alone. The last of them is therefore the only way in which the
// token is ever made. Listing these last merges by rank gives exactly tiktoken's result.
#include "tokenizers/ranks.h"

#include <algorithm>

#include "base/fail.h"
#include "codecs/base64.h"
#include "tokenizers/pre_tokenizers.h"
#include "tokenizers/token_index.h"

namespace ferry::tokenizers {
namespace {

// In bytes of GPT-2's spelling. The work on a token grows with the square of its length.
constexpr size_t kLongestRanked = 2048;
constexpr uint32_t kNoRank = UINT32_MAX;

// GPT-2 spells a visible Latin-1 character as itself, and the other 68 bytes as U+0100 and up, in order.
void append_spelling(uint8_t byte, std::string& text) {
  const unsigned point = byte <= 0x20                   ? 0x100U + byte
                         : byte >= 0x7F && byte <= 0xA0 ? 0x121U + (byte - 0x7FU)
                         : byte == 0xAD                 ? 0x143U
                                                        : byte;
  if (point >= 0x80) text += static_cast<char>(0xC0 | point >> 6);
  text += static_cast<char>(point >= 0x80 ? 0x80 | (point & 0x3F) : point);
}

// Returns "" for anything but padded base64.
std::string spelling_of_base64(std::string_view base64) {
  std::string text;
  for (const char byte : from_base64(base64).value_or("")) append_spelling(static_cast<uint8_t>(byte), text);
  return text;
}

void check_ranked_tokens(std::span<const Token> tokens, const Source& file) {
  const TokenIndex index(tokens);
  if (!index.repeats().empty()) fail_in(file, "the token {} has two ranks", quote(tokens[index.repeats()[0]].text));
  for (unsigned byte = 0; byte < 256; ++byte) {
    std::string text;
    append_spelling(static_cast<uint8_t>(byte), text);
    if (!index.find(text)) fail_in(file, "it has no token for the byte {:#04x}; is the file whole?", byte);
  }
  for (const Token& token : tokens) {
    if (token.text.size() > kLongestRanked)
      fail_in<UnsupportedError>(file, "the token {} is longer than tensorferry can derive merges for",
                                quote(token.text));
  }
}

// Runs tiktoken's BPE on single tokens. Its buffers serve one token after another.
class RankMerger {
 public:
  explicit RankMerger(std::span<const Token> tokens) : tokens_(tokens), index_(tokens) {}

  // Returns the place at which the last merge joins `text`, or 0 if the merges never produce it.
  size_t last_cut(std::string_view text) {
    text_ = text;
    parts_.clear();
    for (size_t at = 0; at < text.size(); at += first_code_point(text.substr(at)).length) parts_.push_back({at});
    for (size_t i = 0; i < parts_.size(); ++i) rank_pair(i);
    while (parts_.size() > 2) {
      const auto best = std::ranges::min_element(parts_, {}, &Part::rank);
      if (best->rank == kNoRank) return 0;
      const auto i = static_cast<size_t>(best - parts_.begin());
      parts_.erase(best + 1);
      rank_pair(i);
      if (i > 0) rank_pair(i - 1);
    }
    return parts_.size() == 2 ? parts_[1].start : 0;
  }

 private:
  struct Part {
    size_t start;
    uint32_t rank = kNoRank;  // The rank of the token that this part and the next one join into.
  };

  void rank_pair(size_t i) {
    parts_[i].rank = kNoRank;
    if (i + 1 == parts_.size()) return;
    const size_t end = i + 2 < parts_.size() ? parts_[i + 2].start : text_.size();
    const std::optional<uint32_t> id = index_.find(text_.substr(parts_[i].start, end - parts_[i].start));
    if (id && tokens_[*id].type == TokenType::kNormal) parts_[i].rank = *id;
  }

  std::span<const Token> tokens_;
  TokenIndex index_;
  std::string_view text_;
  std::vector<Part> parts_;
};

}  // namespace

std::optional<RankedToken> ranked_token(std::string_view base64, std::string_view rank) {
  const std::optional<uint32_t> number = parse_number<uint32_t>(rank);
  std::string text = spelling_of_base64(base64);
  if (!number || text.empty()) return std::nullopt;
  return RankedToken{*number, std::move(text)};
}

Tokenizer tokenizer_from_ranks(std::vector<RankedToken> ranked, uint32_t first_id, std::string_view pre_tokenizer,
                               const Source& file, const FolderRequest& request) {
  if (first_id + ranked.size() > request.size) refuse_as_too_large(file, first_id + ranked.size(), request);
  Tokenizer tokenizer;
  tokenizer.tokens.reserve(request.size);
  tokenizer.tokens.resize(first_id + ranked.size());
  for (RankedToken& token : ranked) {
    if (token.rank >= ranked.size())
      fail_in(file, "it has the rank {}, but only {}; is the file whole?", token.rank,
              count_of(ranked.size(), "token"));
    Token& place = tokenizer.tokens[first_id + token.rank];
    if (!place.text.empty()) fail_in(file, "two tokens have the rank {}", token.rank);
    place = {std::move(token.text), 0, TokenType::kNormal};
  }
  check_ranked_tokens(tokenizer.tokens, file);
  tokenizer.merges = merges_from_ranks(tokenizer.tokens);
  tokenizer.pre_tokenizer = pre_tokenizer;
  // tiktoken looks up each whole word before it merges anything.
  if (const PreTokenizer* known = find_pre_tokenizer(pre_tokenizer))
    tokenizer.pipeline = byte_level_stages(*known, /*ignore_merges=*/true);
  return tokenizer;
}

std::vector<std::string> merges_from_ranks(std::span<const Token> tokens) {
  RankMerger merger(tokens);
  std::vector<std::string> merges;
  merges.reserve(tokens.size());
  for (const Token& token : tokens) {
    if (token.type != TokenType::kNormal || token.text.size() > kLongestRanked) continue;
    if (const size_t cut = merger.last_cut(token.text); cut != 0) merges.emplace_back(token.text).insert(cut, 1, ' ');
  }
  return merges;
}

}  // namespace ferry::tokenizers
