// Each line of the file has a token in base64, a space, and the token's rank. The pattern and the special tokens are in
// the publisher's code instead. Those here are from Meta's llama-models (tokenizer.py of Llama 3 and of Llama 4) and
// from Moonshot's tokenization_kimi.py. The special tokens take the ids after the last rank.
#include "tokenizers/tiktoken.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "io/sources.h"
#include "tokenizers/conventions.h"
#include "tokenizers/pre_tokenizers.h"
#include "tokenizers/ranks.h"

namespace ferry::tokenizers {
namespace {

using Names = std::vector<std::string>;

struct MetaDialect {
  std::string_view pre_tokenizer;
  Names special;  // In the order of their ids, without the "<|" and "|>" around each.
  std::string_view header_start, header_end, end_of_turn, end_of_message, pad;
};

void add_reserved(std::string_view kind, size_t first, size_t count, Names& names) {
  for (size_t i = first; i < first + count; ++i) names.push_back(fmt::format("{}reserved_special_token_{}", kind, i));
}

MetaDialect llama3_dialect() {
  Names names = {"begin_of_text", "end_of_text"};
  add_reserved("", 0, 2, names);
  names.insert(names.end(), {"finetune_right_pad_id", "step_id", "start_header_id", "end_header_id", "eom_id", "eot_id",
                             "python_tag", "image"});
  add_reserved("", 2, 256 - names.size(), names);
  return {"llama-bpe", names, "start_header_id", "end_header_id", "eot_id", "eom_id", "finetune_right_pad_id"};
}

MetaDialect llama4_dialect() {
  Names names;
  const auto add = [&](const Names& named, std::string_view kind, size_t first, size_t count) {
    names.insert(names.end(), named.begin(), named.end());
    add_reserved(kind, first, count, names);
  };
  add({"begin_of_text", "end_of_text", "fim_prefix", "fim_middle", "fim_suffix", "header_start", "header_end", "eom",
       "eot", "step"},
      "text_post_train_", 0, 6);
  add({"python_start", "python_end", "finetune_right_pad"}, "text_post_train_", 8, 61);
  add({"image_start", "image_end"}, "vision_", 0, 2);
  add({"tile_x_separator", "tile_y_separator"}, "vision_", 2, 4);
  add({"image"}, "vision_", 6, 1);
  add({"patch"}, "vision_", 7, 1041);
  add({}, "reasoning_", 0, 8);
  add({"reasoning_thinking_start", "reasoning_thinking_end"}, "", 0, 904);
  return {"llama4", names, "header_start", "header_end", "eot", "eom", "finetune_right_pad"};
}

std::string in_bars(std::string_view name) { return fmt::format("<|{}|>", name); }

// Returns Meta's chat format, without its tool calls, as a template.
std::string template_of(const MetaDialect& dialect) {
  const auto header = [&](std::string_view role) {
    return fmt::format("<|{}|>{}<|{}|>\n\n", dialect.header_start, role, dialect.header_end);
  };
  return "{{ bos_token }}{% for message in messages %}" + header("{{ message.role }}") + "{{ message.content }}" +
         in_bars(dialect.end_of_turn) + "{% endfor %}{% if add_generation_prompt %}" + header("assistant") +
         "{% endif %}";
}

void add_metas_tokens(const MetaDialect& dialect, VocabularyFile& read, const Source& file,
                      const FolderRequest& request) {
  Tokenizer& tokenizer = read.tokenizer;
  const size_t all = tokenizer.tokens.size() + dialect.special.size();
  if (all < request.size) {
    inexact(request, "with Meta's special tokens, {} has {}, and the embedding {}; is this the model's own tokenizer?",
            printable(file.name()), count_of(all, "token"), count_of(request.size, "row"));
  }
  for (const std::string& name : dialect.special) {
    if (tokenizer.tokens.size() < request.size) tokenizer.tokens.push_back({in_bars(name), 0, TokenType::kControl});
  }
  for (const std::string_view stop : {dialect.end_of_turn, dialect.end_of_message}) {
    const std::optional<uint32_t> id = tokenizer.find(in_bars(stop));
    if (!id) refuse_as_too_large(file, all, request);
    tokenizer.other_eos_ids.push_back(*id);
  }
  tokenizer.add_bos_token = true;
  tokenizer.ids[kPad] = tokenizer.find(in_bars(dialect.pad));
  tokenizer.templates = {{"default", template_of(dialect)}};
  read.settings = json_object(
      {{"bos_token", json_text(in_bars(dialect.special[0]))}, {"eos_token", json_text(in_bars(dialect.special[1]))}});
}

// Returns the lowest id in tokenizer_config.json's list of added tokens.
std::optional<uint32_t> first_added_id(const Config& settings) {
  const Config decoder = settings.part("added_tokens_decoder");
  std::optional<uint32_t> first;
  for (const Json& entry : decoder.json().items) {
    if (const std::optional<uint32_t> id = parse_number<uint32_t>(entry.key))
      first = std::min(*id, first.value_or(*id));
  }
  return first;
}

// tokenizer_config.json names Kimi's special tokens. Its code gives a reserved name to each of the other ids.
void add_kimis_tokens(VocabularyFile& read, const Config& settings, const Source& file, const FolderRequest& request) {
  constexpr size_t kSpecialIds = 258;
  std::vector<Token>& tokens = read.tokenizer.tokens;
  // The special tokens follow the last rank at once, so a gap means that the file was cut short.
  const std::optional<uint32_t> first = first_added_id(settings);
  if (first ? *first > tokens.size() : tokens.size() + kSpecialIds < request.size) {
    inexact(request,
            "{} has only {}, which leaves ids without a token before Kimi's special tokens; is the file whole?",
            printable(file.name()), count_of(tokens.size(), "token"));
  }
  for (const size_t end = std::min<size_t>(tokens.size() + kSpecialIds, request.size); tokens.size() < end;)
    tokens.push_back({fmt::format("<|reserved_token_{}|>", tokens.size()), 0, TokenType::kControl});
  read.settings = json_object({{"bos_token", json_text("[BOS]")}, {"eos_token", json_text("[EOS]")}});
  read.follows_remote_code = true;
}

bool is_kimis(const Config& settings) {
  const Json* code = settings.find("auto_map");
  if (code == nullptr) return settings.text("tokenizer_class") == "TikTokenTokenizer";
  const std::string names = code->dump();
  return names.find("tokenization_kimi.TikTokenTokenizer") != std::string::npos ||
         names.find("tokenization_moonshot.TikTokenTokenizer") != std::string::npos;
}

std::optional<RankedToken> token_in_line(std::string_view line) {
  const size_t gap = std::min(line.find_first_of(" \t"), line.size());
  return ranked_token(line.substr(0, gap), trimmed(line.substr(gap)));
}

std::vector<RankedToken> read_ranks(const Source& file, const Limits& limits) {
  const std::string text = text_file_as_utf8(read_whole(file, limits));
  std::vector<RankedToken> ranked;
  for (size_t start = 0, end = 0, number = 1; start < text.size(); start = end + 1, ++number) {
    end = std::min(text.find('\n', start), text.size());
    const std::string_view line = trimmed(std::string_view(text).substr(start, end - start));
    if (line.empty()) continue;
    std::optional<RankedToken> token = token_in_line(line);
    if (!token) fail_in(file, "line {} is not a token in base64 and its rank: {}", number, quote(line));
    ranked.push_back(std::move(*token));
    check_token_count(limits, file.name(), ranked.size());
  }
  return ranked;
}

}  // namespace

bool is_tiktoken(const Source& file) {
  const std::string start = text_file_as_utf8(read_string(file, 0, std::min<uint64_t>(file.size(), 256)));
  const std::string_view text = trimmed(start);
  return token_in_line(text.substr(0, text.find('\n'))).has_value();
}

VocabularyFile read_tiktoken(const Source& file, const Config& settings, const FolderRequest& request) {
  std::vector<RankedToken> ranked = read_ranks(file, request.limits);
  const bool is_kimi = is_kimis(settings);
  const std::string type = model_type_of(request);
  std::optional<MetaDialect> meta;
  if (!is_kimi && type.starts_with("llama")) meta = type.starts_with("llama4") ? llama4_dialect() : llama3_dialect();

  std::string_view pre_tokenizer = request.pre_tokenizer;
  if (pre_tokenizer.empty()) pre_tokenizer = is_kimi ? "kimi-k2" : meta ? meta->pre_tokenizer : "";
  if (pre_tokenizer.empty()) refuse_pre_tokenizer(file, "the pattern that goes with this tiktoken file");
  VocabularyFile read;
  read.tokenizer = tokenizer_from_ranks(std::move(ranked), 0, pre_tokenizer, file, request);
  if (is_kimi) add_kimis_tokens(read, settings, file, request);
  if (meta) add_metas_tokens(*meta, read, file, request);
  return read;
}

}  // namespace ferry::tokenizers
