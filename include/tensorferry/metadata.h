/// Typed key-value metadata. The types are GGUF's, which cover those of every other format.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace ferry {

/// A number, a bool, a string (any bytes), an array of one of these, or an array of arrays. A Value is immutable and
/// cheap to copy. After a move, it may only be assigned to.
class Value {
  template <class... T>
  using ScalarsAndArrays = std::variant<T..., std::vector<T>..., std::vector<Value>>;

 public:
  using Variant = ScalarsAndArrays<std::string, bool, uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t,
                                   int64_t, float, double>;

  /// Keeps the exact type of `value`: 7 is an i32, 7U a u32.
  template <class T, class = std::enable_if_t<!std::is_same_v<T, Value>>>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Value(T value) : variant_(std::make_shared<const Variant>(std::move(value))) {}

  /// Returns the value if it has exactly the type T, and otherwise null.
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(variant_.get());
  }
  /// Returns the variant, for std::visit.
  const Variant& variant() const { return *variant_; }

  /// Returns a name such as "u32", "f32", "bool" or "str". An array of strings is "str[]", and of arrays "array[]".
  std::string type_name() const;

  /// The result is always valid JSON: bytes that are not UTF-8 become U+FFFD, and NaN and the infinities become the
  /// strings "NaN", "Infinity" and "-Infinity".
  std::string to_json() const;

  /// Reads `text` as a value of the named type; an array is written as JSON. Throws std::invalid_argument.
  static Value parse(std::string_view type, std::string_view text);

  bool operator==(const Value& other) const;

 private:
  std::shared_ptr<const Variant> variant_;
};

/// Keys and values, in the order in which they were added.
class Metadata {
 public:
  using Entry = std::pair<std::string, Value>;

  /// Returns null if the key is absent. The pointer is valid until the next change.
  const Value* find(std::string_view key) const;
  bool contains(std::string_view key) const { return find(key) != nullptr; }
  /// Throws std::out_of_range, naming the nearest key, if the key is absent.
  const Value& at(std::string_view key) const;
  /// Returns the value as a T, or nothing if the key is absent. T is any of Value's types but the array of arrays.
  ///
  /// An integer of any width converts if it fits, and any number converts to float or double; so do arrays of them.
  /// Anything else throws FormatError, naming the key and both types.
  template <class T>
  std::optional<T> get(std::string_view key) const;
  /// Works as `get`, but an absent key throws std::out_of_range.
  template <class T>
  T require(std::string_view key) const {
    at(key);
    return *get<T>(key);
  }

  /// Replaces an existing key's value in its position, or adds a new key at the end.
  void set(std::string key, Value value);
  void erase(std::string_view key);

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
  std::unordered_map<std::string, size_t> positions_;
};

}  // namespace ferry
