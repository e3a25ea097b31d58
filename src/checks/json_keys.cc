#include "checks/json_keys.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/json.h"
#include "io/config_file.h"

namespace ferry {
namespace {

bool is_container(const Json& value) { return value.kind == Json::Kind::kObject || value.kind == Json::Kind::kArray; }

double real_of(const Json& number) { return parse_number<double>(number.text).value_or(0); }

// JSON has one type of number, so 10000.0 and 1e4 are whole numbers too.
std::optional<int64_t> whole_number_of(const Json& value) {
  if (value.kind != Json::Kind::kNumber) return std::nullopt;
  const std::optional<int64_t> exact = parse_number<int64_t>(value.text);
  return exact ? exact : integer_of(&value);
}

// Parses JSON, and keeps only a count and a hash of each large object or array, so that the tree of a tokenizer.json
// stays small. Such a container is left with no items, and with the text "COUNT HASH".
class DigestingParser {
 public:
  Json parse(std::string_view text, std::string_view where) {
    Json root = parse_json(text, where, {}, [&](std::span<const Json> around, Json& value) {
      if (++held_ > kMostHeld) fail<LimitError>("{}: the JSON has too many values to compare", printable(where));
      finish(value, around.size());
      if (around.back().items.size() < kMostItems) return false;
      Surplus& surplus = surplus_[around.size() - 1];
      surplus.hash += consume_item(around.back().kind, kMostItems + surplus.count++, value);
      return true;
    });
    finish(root, 0);
    return root;
  }

 private:
  static constexpr size_t kMostItems = 1000;
  static constexpr size_t kMostHeld = 100'000;

  // The items of an open container that came after the first kMostItems.
  struct Surplus {
    uint64_t count = 0;
    uint64_t hash = 0;
  };

  static uint64_t hash_of(std::string_view text) { return std::hash<std::string_view>()(text); }

  static uint64_t hash_of(uint64_t first, uint64_t second) {
    const uint64_t both[] = {first, second};
    return hash_of({reinterpret_cast<const char*>(both), sizeof both});
  }

  // These two functions return the hash of values that are about to be dropped. The hashes of a container's items
  // are added up, so an array's item is hashed with its index.
  uint64_t consume_item(Json::Kind container, uint64_t index, const Json& item) {
    --held_;
    const uint64_t own = item.kind == Json::Kind::kNumber ? std::hash<double>()(real_of(item)) : hash_of(item.text);
    const uint64_t place = container == Json::Kind::kObject ? hash_of(item.key) : index;
    return hash_of(hash_of(place, static_cast<uint64_t>(item.kind)), own + consume_items(item));
  }

  uint64_t consume_items(const Json& container) {
    uint64_t sum = 0;
    for (size_t i = 0; i < container.items.size(); ++i) sum += consume_item(container.kind, i, container.items[i]);
    return sum;
  }

  void finish(Json& value, size_t depth) {
    if (surplus_.size() <= depth) surplus_.resize(depth + 1);
    const Surplus surplus = std::exchange(surplus_[depth], {});
    if (surplus.count == 0) return;
    value.text = fmt::format("{} {}", kMostItems + surplus.count, surplus.hash + consume_items(value));
    value.items = std::vector<Json>();
  }

  std::vector<Surplus> surplus_;  // By depth.
  size_t held_ = 0;
};

Json parse_for_keys(const Source& file) {
  constexpr uint64_t kMostParsedWhole = 1 << 18;
  const std::string text = text_file_as_utf8(read_whole(file, {}));
  try {
    return DigestingParser().parse(text, file.name());
  } catch (const FormatError&) {
    if (text.size() > kMostParsedWhole) throw;
    return parse_json_file(text, file.name(), {});  // A config may have Python's NaN and Infinity.
  }
}

template <class Convert>
Value converted_items(const Json& array, Convert convert) {
  std::vector<decltype(convert(array))> items;
  items.reserve(array.items.size());
  for (const Json& item : array.items) items.push_back(convert(item));
  return items;
}

// Returns nothing unless the array's items are all strings, all flags or all numbers.
std::optional<Value> list_value_of(const Json& array) {
  const Json::Kind kind = array.items[0].kind;
  if (!std::ranges::all_of(array.items, [&](const Json& item) { return item.kind == kind; })) return std::nullopt;
  if (kind == Json::Kind::kString) return converted_items(array, [](const Json& item) { return item.text; });
  if (kind == Json::Kind::kBool) return converted_items(array, [](const Json& item) { return item.text == "true"; });
  if (kind != Json::Kind::kNumber) return std::nullopt;
  if (!std::ranges::all_of(array.items, [](const Json& item) { return whole_number_of(item).has_value(); }))
    return converted_items(array, real_of);
  return converted_items(array, [](const Json& item) { return *whole_number_of(item); });
}

// Returns nothing for null, for an object, and for an array that no Value can hold.
std::optional<Value> plain_value_of(const Json& value) {
  if (value.kind == Json::Kind::kString) return Value(value.text);
  if (value.kind == Json::Kind::kBool) return Value(value.text == "true");
  if (value.kind == Json::Kind::kArray && !value.items.empty()) return list_value_of(value);
  if (value.kind != Json::Kind::kNumber) return std::nullopt;
  if (const std::optional<int64_t> whole = whole_number_of(value)) return Value(*whole);
  const std::optional<uint64_t> large = value.as_unsigned();
  return large ? Value(*large) : Value(real_of(value));
}

// A name that could be mistaken for a path is put in quotes, so that no two places in a file have one key.
std::string member_key(const std::string& parent, const std::string& name) {
  const bool is_plain = !name.empty() && name.find_first_of(".[\"") == std::string::npos;
  return parent + (parent.empty() ? "" : ".") + (is_plain ? name : json_string(name));
}

class JsonFlattener {
 public:
  void add(std::string key, const Json& value) {
    constexpr uint64_t kMostKeyBytes = 1 << 24;  // A long name is repeated in the key of each value under it.
    if ((key_bytes_ += key.size()) > kMostKeyBytes) throw LimitError("the JSON's keys are too long to compare");
    if (std::optional<Value> plain = plain_value_of(value)) {
      keys.push_back({std::move(key), plain->type_name(), plain});
    } else if (!is_container(value)) {
      keys.push_back({std::move(key), "null"});
    } else if (value.items.empty()) {
      add_size(std::move(key), value);
    } else {
      for (size_t i = 0; i < value.items.size(); ++i) {
        const Json& item = value.items[i];
        add(value.kind == Json::Kind::kObject ? member_key(key, item.key) : fmt::format("{}[{}]", key, i), item);
      }
    }
  }

  std::vector<KeyedValue> keys;

 private:
  // Adds a container that is empty, or that DigestingParser has emptied.
  void add_size(std::string key, const Json& container) {
    const std::string_view text = container.text;
    keys.push_back({std::move(key), container.kind == Json::Kind::kObject ? "object" : "array",
                    Value(parse_number<uint64_t>(text.substr(0, text.find(' '))).value_or(0)),
                    parse_number<uint64_t>(text.substr(text.find(' ') + 1)).value_or(0)});
  }

  uint64_t key_bytes_ = 0;
};

}  // namespace

std::optional<std::vector<KeyedValue>> read_json_keys(const Source& file) try {
  JsonFlattener flattener;
  flattener.add("", parse_for_keys(file));
  return std::move(flattener.keys);
} catch (const FormatError&) {
  return std::nullopt;
} catch (const LimitError&) {
  return std::nullopt;
}

}  // namespace ferry
