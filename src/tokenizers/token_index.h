#pragma once

#include <bit>

#include "tokenizers/tokenizer.h"

namespace ferry::tokenizers {

// Finds tokens by their text, in a hash table with open addressing. Allocating a node for each token, as
// std::unordered_map does, would take longer than parsing the vocabulary.
class TokenIndex {
 public:
  // Borrows `tokens`, whose texts must not change. If several tokens have the same text, an added token wins, and
  // otherwise the first.
  explicit TokenIndex(std::span<const Token> tokens)
      : tokens_(tokens), ids_(std::bit_ceil(2 * tokens.size() + 1), kNone) {
    for (uint32_t id = 0; id < tokens.size(); ++id) {
      if (tokens[id].text.empty()) continue;
      uint32_t& kept = ids_[place_of(tokens[id].text)];
      const bool wins = kept == kNone || (is_added(tokens[id].type) && !is_added(tokens[kept].type));
      if (kept != kNone) repeats_.push_back(wins ? kept : id);
      if (wins) kept = id;
    }
  }

  std::optional<uint32_t> find(std::string_view text) const {
    const uint32_t id = ids_[place_of(text)];
    return id == kNone ? std::nullopt : std::optional(id);
  }
  // Returns the ids of the tokens that lost to another token with the same text.
  const std::vector<uint32_t>& repeats() const { return repeats_; }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  size_t place_of(std::string_view text) const {
    size_t place = std::hash<std::string_view>()(text) & (ids_.size() - 1);
    while (ids_[place] != kNone && tokens_[ids_[place]].text != text) place = (place + 1) & (ids_.size() - 1);
    return place;
  }

  std::span<const Token> tokens_;
  std::vector<uint32_t> ids_;
  std::vector<uint32_t> repeats_;
};

}  // namespace ferry::tokenizers
