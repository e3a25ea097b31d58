// JSON in and out. Objects keep their order and their repeated keys, which the formats need to see.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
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
  std::optional<uint64_t> as_unsigned() const;
  std::string dump() const;
  // As Python's json.dumps with indent=2.
  std::string dump_indented(size_t depth = 0) const;
};

// Throws FormatError, starting with `where`, or LimitError.
Json parse_json(std::string_view text, std::string_view where, const Limits& limits);

// A file that Python wrote or a person edited. It may have a byte-order mark, NaN and Infinity, which count as numbers.
Json parse_json_file(std::string contents, std::string_view where, const Limits& limits);

// Parses an object, and hands over each member as it ends, so that only one is in memory at a time.
void parse_json_members(std::string_view text, std::string_view where, const Limits& limits,
                        const std::function<void(const Json&)>& on_member);

// The contents of a text file as UTF-8 with no byte-order mark. Windows tools also save UTF-16, with a mark.
std::string text_file_as_utf8(std::string bytes);

enum class JsonEscapes : uint8_t {
  kRequired,   // Just what JSON demands, spelled as serde_json spells it.
  kPrintable,  // Also whatever a terminal might act on.
};

// With its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text, JsonEscapes escapes = JsonEscapes::kPrintable);

}  // namespace ferry
