// BPE starts from single characters and repeatedly joins the best pair of neighbours. tokenizer.json ranks the pairs in
// a list of merges. SentencePiece has no list: it joins the pair whose result has the highest score. This file converts
// between the two forms, and finds the cases in which they, or llama.cpp, would give different tokens.
#include "tokenizers/merges.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <unordered_map>

#include "base/text.h"
#include "tokenizers/token_index.h"

namespace ferry::tokenizers {
namespace {

constexpr size_t kLongestMerged = 512;  // In bytes. The work on a token grows with the square of its length.

struct MergeIds {
  std::optional<uint32_t> left;
  std::optional<uint32_t> right;
  std::optional<uint32_t> both;
};

// Looks up the ids of a merge's two parts and of its result. `buffer` only saves an allocation for each call.
MergeIds merge_ids(const std::string& merge, const TokenIndex& index, std::string& buffer) {
  const size_t space = merge.find(' ');
  if (space == std::string::npos) return {};
  const std::string_view both = buffer.assign(merge).erase(space, 1);
  return {index.find(both.substr(0, space)), index.find(both.substr(space)), index.find(both)};
}

bool is_mergeable(const Token& token) {
  return token.type == TokenType::kNormal || token.type == TokenType::kUserDefined;
}

// Calls `visit(left, right)` for each way to split `text` into two tokens that may be merged.
template <class Visit>
void for_each_split(std::string_view text, std::span<const Token> tokens, const TokenIndex& index, Visit visit) {
  const auto is_part = [&](std::string_view part) {
    const std::optional<uint32_t> id = index.find(part);
    return id && is_mergeable(tokens[*id]);
  };
  for (size_t cut = 0; cut < text.size() && text.size() <= kLongestMerged;
       cut += first_code_point(text.substr(cut)).length) {
    if (is_part(text.substr(0, cut)) && is_part(text.substr(cut))) visit(text.substr(0, cut), text.substr(cut));
  }
}

struct MergeResult {
  size_t rank;
  uint32_t id;
};
using MergeTable = std::unordered_map<uint64_t, MergeResult>;  // Keyed by `pair_key`.

uint64_t pair_key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

// Runs BPE on `ids`, and returns whether a single token remains.
bool merges_into_one(std::vector<uint32_t> ids, const MergeTable& table) {
  while (ids.size() > 1) {
    MergeResult best{SIZE_MAX, 0};
    size_t place = 0;
    for (size_t i = 0; i + 1 < ids.size(); ++i) {
      const auto found = table.find(pair_key(ids[i], ids[i + 1]));
      if (found != table.end() && found->second.rank < best.rank) std::tie(best, place) = std::pair(found->second, i);
    }
    if (best.rank == SIZE_MAX) return false;
    *ids.erase(ids.begin() + static_cast<ptrdiff_t>(place)) = best.id;
  }
  return true;
}

}  // namespace

std::vector<std::string> invalid_merges(const Tokenizer& tokenizer) {
  if (tokenizer.merges.empty()) return {};
  const TokenIndex index(tokenizer.tokens);
  std::vector<std::string> invalid;
  std::string buffer;
  for (const std::string& merge : tokenizer.merges) {
    const auto [left, right, both] = merge_ids(merge, index, buffer);
    if (!left || !right || !both) invalid.push_back(merge);
  }
  return invalid;
}

std::vector<std::string> merges_without_result(const Tokenizer& tokenizer, std::span<const std::string> invalid) {
  if (invalid.empty()) return {};
  const TokenIndex index(tokenizer.tokens);
  std::vector<std::string> merges;
  std::string buffer;
  for (const std::string& merge : invalid) {
    if (const MergeIds joint = merge_ids(merge, index, buffer); joint.left && joint.right) merges.push_back(merge);
  }
  return merges;
}

size_t count_unreachable_tokens(const Tokenizer& tokenizer) {
  const TokenIndex index(tokenizer.tokens);
  MergeTable table(tokenizer.merges.size());
  std::string buffer;
  for (const std::string& merge : tokenizer.merges) {
    const auto [left, right, both] = merge_ids(merge, index, buffer);
    if (left && right && both) table.emplace(pair_key(*left, *right), MergeResult{table.size(), *both});
  }
  const auto is_reached = [&](const Token& token) {
    if (token.type != TokenType::kNormal || token.text.size() > kLongestMerged) return true;
    std::vector<uint32_t> ids;
    for (std::string_view rest = token.text; !rest.empty(); rest.remove_prefix(first_code_point(rest).length)) {
      const std::optional<uint32_t> id = index.find(first_code_points(rest, 1));
      if (!id) return true;  // No input can produce a token with an unknown character.
      ids.push_back(*id);
    }
    return merges_into_one(std::move(ids), table);
  };
  return tokenizer.tokens.size() - static_cast<size_t>(std::ranges::count_if(tokenizer.tokens, is_reached));
}

bool merges_use(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  const TokenIndex index(tokens);
  std::string buffer;
  return std::ranges::any_of(tokenizer.merges, [&](const std::string& merge) {
    const auto [left, right, both] = merge_ids(merge, index, buffer);
    return left || right || both;
  });
}

void set_scores_from_merges(Tokenizer& tokenizer) {
  const TokenIndex index(tokenizer.tokens);
  for (Token& token : tokenizer.tokens) token.score = kNeverMerged;
  std::string joined;
  for (size_t rank = tokenizer.merges.size(); rank-- > 0;) {
    joined = tokenizer.merges[rank];
    joined.erase(joined.find(' '), 1);
    if (const std::optional<uint32_t> id = index.find(joined)) tokenizer.tokens[*id].score = -static_cast<float>(rank);
  }
}

std::vector<std::string> made_by_scores_alone(std::span<const Token> tokens) {
  const TokenIndex index(tokens);
  std::vector<std::string> texts;
  for (const Token& token : tokens) {
    bool has_cut = false;
    if (token.type == TokenType::kNormal && token.score == kNeverMerged)
      for_each_split(token.text, tokens, index,
                     [&](std::string_view /*left*/, std::string_view /*right*/) { has_cut = true; });
    if (has_cut) texts.push_back(token.text);
  }
  return texts;
}

std::vector<Merge> merges_from_scores(std::span<const Token> tokens) {
  const auto first = std::ranges::find(tokens, TokenType::kNormal, &Token::type);
  const bool has_scores = std::ranges::any_of(
      tokens, [&](const Token& token) { return token.type == TokenType::kNormal && token.score != first->score; });
  const TokenIndex index(tokens);
  std::vector<Merge> merges;
  for (size_t id = 0; id < tokens.size(); ++id) {
    const Token& token = tokens[id];
    if (!is_mergeable(token) || token.score == kNeverMerged) continue;
    const float rank = has_scores && !std::isnan(token.score) ? -token.score : static_cast<float>(id);
    for_each_split(token.text, tokens, index, [&](std::string_view left, std::string_view right) {
      merges.push_back({rank, left, right});
    });
  }
  std::ranges::stable_sort(merges, [](const Merge& a, const Merge& b) {
    return std::tuple(a.rank, b.left.size(), b.right.size()) < std::tuple(b.rank, a.left.size(), a.right.size());
  });
  return merges;
}

bool merge_alike(const Tokenizer& pieces, const Tokenizer& json) {
  std::vector<std::pair<float, float>> scores;
  for (size_t id = 0; id < std::min(pieces.tokens.size(), json.tokens.size()); ++id) {
    if (pieces.tokens[id].type == TokenType::kNormal && json.tokens[id].score != kNeverMerged &&
        !json.tokens[id].text.empty())
      scores.emplace_back(json.tokens[id].score, pieces.tokens[id].score);
  }
  std::ranges::stable_sort(scores, {}, &std::pair<float, float>::first);
  return std::ranges::is_sorted(scores, {}, &std::pair<float, float>::second);
}

}  // namespace ferry::tokenizers
