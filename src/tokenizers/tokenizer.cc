#include "tokenizers/tokenizer.h"

#include "base/fail.h"
#include "tokenizers/token_index.h"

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

void Tokenizer::drop_stray_merges(const WarningHandler& on_warning) {
  if (merges.empty()) return;
  const TokenIndex index(tokens);
  std::vector<std::string> strays;
  std::string joined;
  std::erase_if(merges, [&](const std::string& merge) {
    const size_t space = merge.find(' ');
    if (space != std::string::npos) {
      const std::string_view both = joined.assign(merge).erase(space, 1);
      if (index.find(both) && index.find(both.substr(0, space)) && index.find(both.substr(space))) return false;
    }
    strays.push_back(merge);
    return true;
  });
  if (!strays.empty())
    warn(on_warning, "these merges are of tokens that the vocabulary lacks, and are left out: {}", quote_some(strays));
}

}  // namespace ferry::tokenizers
