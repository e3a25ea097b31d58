#include "tokenizers/tokenizer.h"

#include <algorithm>

#include "tokenizers/token_index.h"
#include "tokenizers/vocabulary_file.h"

namespace ferry::tokenizers {

std::optional<uint32_t> Tokenizer::find(std::string_view text) const {
  for (size_t id = tokens.size(); id-- > 0 && !text.empty();) {
    if (tokens[id].text == text) return static_cast<uint32_t>(id);
  }
  return std::nullopt;
}

size_t Tokenizer::base_size() const {
  size_t size = tokens.size();
  while (size > 0 && (is_added(tokens[size - 1].type) || tokens[size - 1].text.empty())) --size;
  return size;
}

void keep_last_of_repeats(Tokenizer& tokenizer) {
  std::vector<Token>& tokens = tokenizer.tokens;
  std::ranges::reverse(tokens);
  for (const uint32_t place : std::vector(TokenIndex(tokens).repeats())) tokens[place] = {};
  std::ranges::reverse(tokens);
}

void refuse_as_too_large(const Source& file, size_t count, const FolderRequest& request) {
  fail_in(file, "it has {}, and the embedding only {}; is this the model's own tokenizer?", count_of(count, "token"),
          count_of(request.size, "row"));
}

}  // namespace ferry::tokenizers
