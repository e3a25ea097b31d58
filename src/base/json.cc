#include "base/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/limits.h"

namespace ferry {
namespace {

// Builds a Json tree from the events of nlohmann's SAX parser.
class TreeBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  TreeBuilder(std::string_view where, const Limits& limits, JsonTaker take = {})
      : where_(where), limits_(limits), take_(std::move(take)) {}

  Json parse(std::string_view text) {
    // The parser takes a NUL for the end of its input, and would ignore the rest.
    if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
      fail<FormatError>("{}: the JSON is not valid: it has a NUL at byte {}", printable(where_), nul);
    }
    nlohmann::json::sax_parse(text, this);
    return std::move(root_);
  }

  // nlohmann rejects Python's NaN and Infinity, so each is replaced by null before parsing. `nulls_` records the
  // original word of every null in order, and the `null` callback restores it.
  Json parse_with_python_numbers(std::string_view text) {
    constexpr std::string_view kWords[] = {"null", "NaN", "Infinity", "-Infinity"};
    std::string strict;
    for (bool quoted = false; !text.empty();) {
      const auto* word =
          quoted ? std::end(kWords) : std::ranges::find_if(kWords, [&](auto w) { return text.starts_with(w); });
      if (word != std::end(kWords)) {
        nulls_.push_back(*word);
        strict += "null";
        text.remove_prefix(word->size());
        continue;
      }
      const std::string_view next = text.substr(0, quoted && text[0] == '\\' ? 2 : 1);
      quoted ^= next == "\"";
      strict += next;
      text.remove_prefix(next.size());
    }
    return parse(strict);
  }

  bool null() override {
    const std::string_view word = next_null_ < nulls_.size() ? nulls_[next_null_++] : "null";
    return add(start(word == "null" ? Json::Kind::kNull : Json::Kind::kNumber, std::string(word)));
  }
  bool boolean(bool value) override { return add(start(Json::Kind::kBool, value ? "true" : "false")); }
  bool number_integer(number_integer_t value) override { return number(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return number(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& spelling) override { return number(spelling); }
  bool string(string_t& value) override { return add(start(Json::Kind::kString, std::move(value))); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return enter(Json::Kind::kObject); }
  bool start_array(size_t /*size*/) override { return enter(Json::Kind::kArray); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    key_ = std::move(name);
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);  // "[json.exception.parse_error.101] "
    fail<FormatError>("{}: the JSON is not valid: {}", printable(where_), printable(first_code_points(message, 200)));
  }

 private:
  Json start(Json::Kind kind, std::string text) { return {kind, std::exchange(key_, {}), std::move(text), {}}; }

  bool number(std::string spelling) { return add(start(Json::Kind::kNumber, std::move(spelling))); }

  bool enter(Json::Kind kind) {
    check_nesting(limits_, where_, open_.size() + 1);
    open_.push_back(start(kind, {}));
    return true;
  }

  bool leave() {
    Json finished = std::move(open_.back());
    open_.pop_back();
    return add(std::move(finished));
  }

  bool add(Json&& value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (!take_ || !take_(open_, value)) {
      open_.back().items.push_back(std::move(value));
    }
    return true;
  }

  std::string_view where_;
  const Limits& limits_;
  JsonTaker take_;
  std::vector<Json> open_;
  std::string key_;
  Json root_;
  std::vector<std::string_view> nulls_;
  size_t next_null_ = 0;
};

// Writes `value` on one line, or indented from `depth`. nlohmann's own tree cannot be used for this: it would respell
// numbers ("1e-05", "1.0e6"), merge repeated keys and turn NaN into null, which would alter copied configs.
std::string serialize(const Json& value, bool indented, size_t depth) {
  if (value.kind == Json::Kind::kNull) return "null";
  if (value.kind == Json::Kind::kString) return json_string(value.text);
  const bool is_object = value.kind == Json::Kind::kObject;
  if (!is_object && value.kind != Json::Kind::kArray) return value.text;
  const std::string line_break = indented && !value.items.empty() ? '\n' + std::string(2 * depth, ' ') : "";
  std::string out = is_object ? "{" : "[";
  for (const Json& item : value.items) {
    if (out.size() > 1) out += indented ? "," : ", ";
    if (indented) out += line_break + "  ";
    if (is_object) out += json_string(item.key) + ": ";
    out += serialize(item, indented, depth + 1);
  }
  return out + line_break + (is_object ? '}' : ']');
}

}  // namespace

const Json* Json::find(std::string_view name) const {
  if (kind != Kind::kObject) return nullptr;
  for (const Json& member : items) {
    if (member.key == name) return &member;
  }
  return nullptr;
}

void Json::set(std::string_view name, Json value) {
  value.key = name;
  const auto found = std::ranges::find(items, name, &Json::key);
  found == items.end() ? items.push_back(std::move(value)) : static_cast<void>(*found = std::move(value));
}

std::optional<uint64_t> Json::as_unsigned() const {
  return kind == Kind::kNumber ? parse_number<uint64_t>(text) : std::nullopt;
}

std::string Json::dump() const { return serialize(*this, false, 0); }
std::string Json::dump_indented(size_t depth) const { return serialize(*this, true, depth); }

Json json_text(std::string_view text) { return {Json::Kind::kString, "", std::string(text), {}}; }
Json json_flag(bool flag) { return {Json::Kind::kBool, "", flag ? "true" : "false", {}}; }
Json json_integer(int64_t number) { return {Json::Kind::kNumber, "", std::to_string(number), {}}; }
Json json_array(std::vector<Json> items) { return {Json::Kind::kArray, "", "", std::move(items)}; }

Json json_real(float number) {
  std::string text = fmt::format("{}", number);
  // Some versions of fmt give a float an exponent from 1e7 on, but all wait until 1e16 for a double.
  if (text.find('+') != std::string::npos) text = fmt::format("{}", parse_number<double>(text).value_or(0));
  return {Json::Kind::kNumber, "", text.find_first_of(".e") == std::string::npos ? text + ".0" : text, {}};
}

Json json_object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json object{Json::Kind::kObject, "", "", {}};
  for (const auto& [key, value] : members) object.set(key, value);
  return object;
}

std::string text_of(const Json* value) {
  return value == nullptr || value->kind == Json::Kind::kNull ? "" : lower_case(trimmed(value->text));
}

std::optional<int64_t> integer_of(const Json* value) {
  const double number = parse_number<double>(text_of(value)).value_or(0.5);
  return std::abs(number) < 0x1p53 && number == std::floor(number) ? std::optional(static_cast<int64_t>(number))
                                                                   : std::nullopt;
}

std::optional<bool> flag_of(const Json* value) {
  const std::string text = text_of(value);
  if (text == "true" || text == "1") return true;
  return text == "false" || text == "0" ? std::optional(false) : std::nullopt;
}

Json parse_json_file(std::string contents, std::string_view where, const Limits& limits) {
  return TreeBuilder(where, limits).parse_with_python_numbers(text_file_as_utf8(std::move(contents)));
}

Json parse_json(std::string_view text, std::string_view where, const Limits& limits, const JsonTaker& take) {
  return TreeBuilder(where, limits, take).parse(text);
}

void parse_json_members(std::string_view text, std::string_view where, const Limits& limits,
                        const std::function<void(const Json&)>& on_member) {
  const auto check = [&](const Json& root) {
    if (root.kind != Json::Kind::kObject) fail<FormatError>("{}: the JSON is not an object", printable(where));
  };
  check(parse_json(text, where, limits, [&](std::span<const Json> around, const Json& value) {
    check(around[0]);
    if (around.size() == 1) on_member(value);
    return around.size() == 1;
  }));
}

std::string json_string(std::string_view text, JsonEscapes escapes) {
  // nlohmann would replace a truncated UTF-8 sequence with a single U+FFFD. Changing each invalid byte to 0xFF first
  // gives every such byte its own U+FFFD.
  std::string marked(text);
  for (size_t at = 0; at < text.size(); at += first_code_point(text.substr(at)).length) {
    if (!first_code_point(text.substr(at)).valid) marked[at] = '\xFF';
  }
  std::string literal = nlohmann::json(marked).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (escapes == JsonEscapes::kRequired) return literal;
  return escape_unprintable(literal, [](CodePoint c) { return fmt::format("\\u{:04x}", uint32_t{c.value}); });
}

}  // namespace ferry
