// tekken.json has tiktoken's ranks under "vocab", and the pattern and the sizes under "config". The special tokens take
// the first ids, the ranks follow, and the ranks that exceed the vocabulary's size are not used. The default special
// tokens and the chat formats are those of mistral-common.
#include "tokenizers/tekken.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "tokenizers/pre_tokenizers.h"
#include "tokenizers/ranks.h"

namespace ferry::tokenizers {
namespace {

// A file of version 7 or earlier may leave out its special tokens, which are then these.
constexpr std::string_view kEarlySpecialTokens[] = {"<unk>",
                                                    "<s>",
                                                    "</s>",
                                                    "[INST]",
                                                    "[/INST]",
                                                    "[AVAILABLE_TOOLS]",
                                                    "[/AVAILABLE_TOOLS]",
                                                    "[TOOL_RESULTS]",
                                                    "[/TOOL_RESULTS]",
                                                    "[TOOL_CALLS]",
                                                    "[IMG]",
                                                    "<pad>",
                                                    "[IMG_BREAK]",
                                                    "[IMG_END]",
                                                    "[PREFIX]",
                                                    "[MIDDLE]",
                                                    "[SUFFIX]",
                                                    "[SYSTEM_PROMPT]",
                                                    "[/SYSTEM_PROMPT]",
                                                    "[TOOL_CONTENT]"};

// Before version 7, the system prompt goes in front of the user's last message.
constexpr std::string_view kEarlyFormat =
    "{% set state = namespace(system='', last=0) %}{% for message in messages %}"
    "{% if message.role == 'system' %}{% set state.system = state.system + message.content + '\\n\\n' %}"
    "{% elif message.role == 'user' %}{% set state.last = loop.index %}{% endif %}{% endfor %}"
    "{{ bos_token }}{% for message in messages %}{% if message.role == 'user' %}"
    "[INST]{% if loop.index == state.last %}{{ state.system }}{% endif %}{{ message.content }}[/INST]"
    "{% elif message.role == 'assistant' %}{{ message.content }}{{ eos_token }}{% endif %}{% endfor %}";
constexpr std::string_view kLaterFormat =
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'system' %}[SYSTEM_PROMPT]{{ message.content }}[/SYSTEM_PROMPT]"
    "{% elif message.role == 'user' %}[INST]{{ message.content }}[/INST]"
    "{% elif message.role == 'assistant' %}{{ message.content }}{{ eos_token }}{% endif %}{% endfor %}";

// Returns the number in a version such as "v7" or "v7m1", or 0.
uint32_t mistral_version(std::string_view version) {
  if (!version.starts_with('v')) return 0;
  return parse_number<uint32_t>(version.substr(1, version.find('m') - 1)).value_or(0);
}

// Parses the file. The entries of "vocab" go into `ranked`, and never become a JSON tree.
Config parse_tekken(const Source& file, const Limits& limits, std::vector<RankedToken>& ranked) {
  const auto take = [&](std::span<const Json> around, const Json& entry) {
    if (around.size() != 2 || around[1].key != "vocab") return false;
    const Json* bytes = entry.find("token_bytes");
    const Json* rank = entry.find("rank");
    std::optional<RankedToken> token =
        bytes != nullptr && rank != nullptr ? ranked_token(bytes->text, rank->text) : std::nullopt;
    if (!token) fail_in(file, R"(entry {} of "vocab" needs a "rank", and "token_bytes" in base64)", ranked.size());
    ranked.push_back(std::move(*token));
    check_token_count(limits, file.name(), ranked.size());
    return true;
  };
  return {parse_json(text_file_as_utf8(read_whole(file, limits)), file.name(), limits, take), file.name()};
}

void name_special_tokens(const Config& root, uint32_t version, std::span<Token> special) {
  const bool is_listed = root.find("special_tokens") != nullptr;
  if (!is_listed && version > 7) root.refuse("special_tokens", "a list, in a tokenizer of this version");
  for (size_t id = 0; id < special.size(); ++id) {
    const bool is_named = !is_listed && id < std::size(kEarlySpecialTokens);
    special[id] = {is_named ? std::string(kEarlySpecialTokens[id]) : fmt::format("<SPECIAL_{}>", id), 0,
                   TokenType::kControl};
  }
  for (const Json& item : root.list("special_tokens")) {
    const Config entry(item, root.where());
    const uint32_t rank = entry.count("rank").value_or(UINT32_MAX);
    if (rank >= special.size()) entry.refuse("rank", "below default_num_special_tokens, for a special token");
    special[rank].text = entry.text("token_str");
    if (special[rank].text.empty()) entry.refuse("token_str", "the text of a special token");
  }
}

std::string_view tekken_pre_tokenizer(const Config& config, const Source& file, const FolderRequest& request) {
  if (!request.pre_tokenizer.empty()) return request.pre_tokenizer;
  const PreTokenizer* known = recognize_pattern(config.text("pattern"));
  if (known == nullptr) refuse_pre_tokenizer(file, "the pattern");
  return known->names[0];
}

}  // namespace

VocabularyFile read_tekken(const Source& file, const FolderRequest& request) {
  std::vector<RankedToken> ranked;
  const Config root = parse_tekken(file, request.limits, ranked);
  const Config config = root.part("config");
  const std::optional<uint32_t> size = config.count("default_vocab_size");
  const std::optional<uint32_t> special = config.count("default_num_special_tokens");
  if (!size) config.refuse("default_vocab_size", "a number, in \"config\"");
  if (!special || *special > *size) config.refuse("default_num_special_tokens", "a number up to default_vocab_size");
  std::erase_if(ranked, [&](const RankedToken& token) { return token.rank >= *size - *special; });
  if (ranked.size() < *size - *special)
    fail_in(file, R"("vocab" has {}, and "config" asks for {})", count_of(ranked.size(), "token"), *size - *special);

  VocabularyFile read;
  Tokenizer& tokenizer = read.tokenizer =
      tokenizer_from_ranks(std::move(ranked), *special, tekken_pre_tokenizer(config, file, request), file, request);
  const std::string version = config.text("version");
  name_special_tokens(root, mistral_version(version), std::span(tokenizer.tokens).first(*special));
  tokenizer.add_bos_token = true;
  tokenizer.ids[kUnk] = tokenizer.find("<unk>");
  tokenizer.ids[kPad] = tokenizer.find("<pad>");
  if (tokenizer.find("[INST]")) add_mistral_template(version, read);
  read.settings = json_object({{"bos_token", json_text("<s>")}, {"eos_token", json_text("</s>")}});
  return read;
}

void add_mistral_template(std::string_view version, VocabularyFile& read) {
  const uint32_t number = mistral_version(version);
  if (number < 2 || number > 13) {
    read.unknown_chat_format = version;
  } else {
    read.tokenizer.templates = {{"default", std::string(number < 7 ? kEarlyFormat : kLaterFormat)}};
  }
}

}  // namespace ferry::tokenizers
