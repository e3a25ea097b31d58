#include "models/hf/pair_template.h"

#include <algorithm>
#include <map>

#include "base/names.h"
#include "models/reranker.h"

namespace ferry::models {
namespace {

constexpr std::string_view kJinjaSpace = " \t\n";

// What stands between the braces of a tag.
struct JinjaTag {
  std::string code;  // It has no whitespace, and a "$" in place of each string.
  std::vector<std::string> strings;
};

// Evaluates a template with transformers' settings for Jinja: trim_blocks and lstrip_blocks.
class PairRenderer {
 public:
  PairRenderer(std::string_view source, std::string_view prompt) : rest_(source), prompt_(prompt) {}

  std::optional<std::string> render() {
    constexpr size_t kLongest = 1 << 20;
    for (bool is_line_start = true; output_.size() <= kLongest; is_line_start = rest_.data()[-1] == '\n') {
      const size_t at = next_tag();
      if (at == rest_.size()) return output_.append(rest_);
      const char kind = rest_[at + 1];
      const std::string_view text = rest_.substr(0, at);
      rest_.remove_prefix(at + 2);
      output_ += skip("-")     ? text.substr(0, text.find_last_not_of(kJinjaSpace) + 1)
                 : kind == '{' ? text
                               : without_indent(text, is_line_start);
      if (!run_tag(kind) || stored_ > kLongest) break;
    }
    return std::nullopt;
  }

 private:
  size_t next_tag() const {
    size_t at = rest_.find('{');
    while (at != std::string_view::npos && rest_.substr(at + 1, 1).find_first_of("{%#") != 0)
      at = rest_.find('{', at + 1);
    return std::min(at, rest_.size());
  }

  static std::string_view without_indent(std::string_view text, bool is_line_start) {
    const size_t end = text.find_last_not_of(" \t") + 1;
    return (end == 0 ? is_line_start : text[end - 1] == '\n') ? text.substr(0, end) : text;
  }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  // `kind` is the second character of the tag, whose start has been read.
  bool run_tag(char kind) {
    const std::string closing = {kind == '{' ? '}' : kind, '}'};
    JinjaTag tag;
    while (!skip(closing)) {
      if (rest_.empty()) return false;
      const char next = rest_[0];
      rest_.remove_prefix(1);
      if (kind != '#' && (next == '"' || next == '\'')) {
        if (!read_literal(next, tag)) return false;
      } else if (kJinjaSpace.find(next) == std::string_view::npos) {
        tag.code += next;
      }
    }
    if (tag.code.ends_with('-')) {
      tag.code.pop_back();
      rest_.remove_prefix(std::min(rest_.find_first_not_of(kJinjaSpace), rest_.size()));
    } else if (kind != '{') {
      skip("\n");
    }
    return kind == '#' || (kind == '%' ? assign(tag) : print(tag));
  }

  bool read_literal(char quote_mark, JinjaTag& tag) {
    constexpr std::string_view kEscapes = "nt\\\"'";
    constexpr std::string_view kEscaped = "\n\t\\\"'";
    std::string& text = tag.strings.emplace_back();
    tag.code += '$';
    for (; !rest_.empty() && rest_[0] != quote_mark; rest_.remove_prefix(1)) {
      const bool is_escape = skip("\\");
      if (is_escape && rest_.substr(0, 1).find_first_of(kEscapes) != 0) return false;
      text += is_escape ? kEscaped[kEscapes.find(rest_[0])] : rest_[0];
    }
    return skip({&quote_mark, 1});
  }

  bool print(const JinjaTag& tag) {
    const std::optional<std::string> value = value_of(tag.code, tag.strings);
    if (value) output_ += *value;
    return value.has_value();
  }

  bool assign(const JinjaTag& tag) {
    const size_t equals = tag.code.find('=');
    if (!tag.code.starts_with("set") || equals == std::string::npos) return false;
    const std::optional<std::string> value = value_of(tag.code.substr(equals + 1), tag.strings);
    if (!value) return false;
    stored_ += value->size();
    variables_[tag.code.substr(3, equals - 3)] = *value;
    return true;
  }

  std::optional<std::string> value_of(const std::string& code, const std::vector<std::string>& strings) const {
    if (static_cast<size_t>(std::ranges::count(code, '$')) != strings.size()) return std::nullopt;
    if (code == "$") return strings[0];
    if (const auto variable = variables_.find(code); variable != variables_.end()) return variable->second;
    if (code == "(messages|selectattr($,$,$)|first).content") return content_of(strings, std::nullopt);
    constexpr std::string_view kFirstContent = "messages|selectattr($,$,$)|map(attribute=$)|first";
    if (!code.starts_with(kFirstContent) || strings[3] != "content") return std::nullopt;
    const std::string filter = code.substr(kFirstContent.size());
    if (filter == "|default($)" || filter == "|default($,true)") return content_of(strings, strings[4]);
    return filter.empty() ? content_of(strings, "") : std::nullopt;
  }

  // `test` starts with the arguments of selectattr.
  std::optional<std::string> content_of(std::span<const std::string> test, std::optional<std::string> absent) const {
    if (test[0] != "role" || (test[1] != "eq" && test[1] != "equalto" && test[1] != "==")) return std::nullopt;
    if (test[2] == "query") return std::string(kQueryMark);
    if (test[2] == "document") return std::string(kDocumentMark);
    return test[2] == "system" && !prompt_.empty() ? std::string(prompt_) : std::move(absent);
  }

  std::string_view rest_;
  std::string_view prompt_;
  std::string output_;
  std::map<std::string, std::string> variables_;
  size_t stored_ = 0;  // The size of all values that have been assigned.
};

}  // namespace

bool takes_pairs(std::string_view chat_template) {
  const std::string text = replace_all(chat_template, "'", "\"");
  return text.find("\"query\"") != std::string::npos && text.find("\"document\"") != std::string::npos;
}

std::optional<std::string> rerank_template_from(std::string_view chat_template, std::string_view prompt) {
  // Jinja unifies the line ends, and drops one from the end of a template.
  std::string source = replace_all(replace_all(chat_template, "\r\n", "\n"), "\r", "\n");
  if (source.ends_with('\n')) source.pop_back();
  std::optional<std::string> text = PairRenderer(source, prompt).render();
  if (!text || text->find(kQueryMark) == std::string::npos || text->find(kDocumentMark) == std::string::npos)
    return std::nullopt;
  return text;
}

std::string chat_template_from(std::string_view rerank_template) {
  std::string text = replace_all(replace_all(replace_all(rerank_template, "\\", "\\\\"), "'", "\\'"), "\n", "\\n");
  for (const auto& [mark, role] : {std::pair(kQueryMark, "query"), std::pair(kDocumentMark, "document")}) {
    text = replace_all(
        text, mark,
        replace_all("' }}{{ (messages | selectattr('role', 'eq', 'ROLE') | first).content }}{{ '", "ROLE", role));
  }
  return "{{ '" + text + "' }}";
}

}  // namespace ferry::models
