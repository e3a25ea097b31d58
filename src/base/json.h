// Parsing and writing JSON. Objects keep their members' order and any repeated keys, which format readers need to see.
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
  std::string key;          // The member's name, if this value is in an object.
  std::string text;         // A string's contents, or the spelling of any other scalar.
  std::vector<Json> items;  // An array's elements, or an object's members.

  // Returns the first member of that name, or null.
  const Json* find(std::string_view name) const;
  // Replaces the member of that name in its place, or appends it if there is none.
  void set(std::string_view name, Json value);
  std::optional<uint64_t> as_unsigned() const;
  std::string dump() const;
  // Writes the layout of Python's json.dumps with indent=2, for a value that is nested `depth` levels deep.
  std::string dump_indented(size_t depth = 0) const;
};

Json json_text(std::string_view text);
Json json_flag(bool flag);
Json json_integer(int64_t number);
// Spells a finite f32 with the fewest digits that give it back, in a form that Python reads as a float.
Json json_real(float number);
Json json_array(std::vector<Json> items = {});
Json json_object(std::initializer_list<std::pair<std::string_view, Json>> members = {});

// These readers accept a null pointer, and a number or a flag in quotes. `text_of` trims and lower-cases its result.
std::string text_of(const Json* value);
std::optional<int64_t> integer_of(const Json* value);
std::optional<bool> flag_of(const Json* value);

// A callback that the parser calls for each finished value, with the arrays and objects that enclose it, outermost
// first. If it returns true, the value is left out of the tree, so a long list never has to be in memory as Json.
using JsonTaker = std::function<bool(std::span<const Json> around, Json& value)>;

// Parses strict JSON. Throws LimitError, or a FormatError whose message starts with `where`.
Json parse_json(std::string_view text, std::string_view where, const Limits& limits, const JsonTaker& take = {});

// Parses a file that Python wrote or a person edited. It may have a byte-order mark, and the numbers NaN and Infinity.
Json parse_json_file(std::string contents, std::string_view where, const Limits& limits);

// Parses an object, and calls `on_member` as each member ends, so that only one member is in memory at a time.
void parse_json_members(std::string_view text, std::string_view where, const Limits& limits,
                        const std::function<void(const Json&)>& on_member);

enum class JsonEscapes : uint8_t {
  kRequired,   // Only the escapes that JSON requires, as the safetensors library writes them.
  kPrintable,  // Also escapes for every character that a terminal might act on.
};

// Returns `text` as a JSON string, with its quotes. Each byte that is not UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text, JsonEscapes escapes = JsonEscapes::kPrintable);

}  // namespace ferry
