// JSON in and out. Objects keep their order and their repeated keys, which the formats need to see.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/open.h"

namespace ferry {

struct Json {
  enum class Kind : uint8_t { kNull, kBool, kNumber, kString, kArray, kObject };

  Kind kind = Kind::kNull;
  std::string key;          // If this is a member of an object.
  std::string text;         // A string's contents, or the spelling of any other scalar.
  std::vector<Json> items;  // Elements or members.

  // The first member of that name, or null.
  const Json* find(std::string_view name) const;
  // Replaces that member where it stands, or adds it at the end.
  void set(std::string_view name, Json value);
  std::optional<uint64_t> as_unsigned() const;
  std::string dump() const;
  // As Python's json.dumps with indent=2.
  std::string dump_indented(size_t depth = 0) const;
};

Json json_text(std::string_view text);
Json json_flag(bool flag);
Json json_integer(int64_t number);
// The shortest spelling that gives this finite f32 again, and that Python reads as a float.
Json json_real(float number);
Json json_array(std::vector<Json> items = {});
Json json_object(std::initializer_list<std::pair<std::string_view, Json>> members = {});

// Each takes null, and the value as a string too. Text comes trimmed and in lower case.
std::string text_of(const Json* value);
std::optional<int64_t> integer_of(const Json* value);
std::optional<bool> flag_of(const Json* value);

// Sees each value as it ends, with the arrays and objects that it is in, outermost first. If it returns true, it has
// taken the value, which stays out of the tree. So a long list never has to be in memory as Json.
using JsonTaker = std::function<bool(std::span<const Json> around, Json& value)>;

// Throws FormatError, starting with `where`, or LimitError.
Json parse_json(std::string_view text, std::string_view where, const Limits& limits, const JsonTaker& take = {});

// A file that Python wrote or a person edited. It may have a byte-order mark, NaN and Infinity, which count as numbers.
Json parse_json_file(std::string contents, std::string_view where, const Limits& limits);

// Parses an object, and hands over each member as it ends, so that only one is in memory at a time.
void parse_json_members(std::string_view text, std::string_view where, const Limits& limits,
                        const std::function<void(const Json&)>& on_member);

enum class JsonEscapes : uint8_t {
  kRequired,   // Just what JSON demands, spelled as serde_json spells it.
  kPrintable,  // Also whatever a terminal might act on.
};

// With its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text, JsonEscapes escapes = JsonEscapes::kPrintable);

}  // namespace ferry
