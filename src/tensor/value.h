// Helpers for metadata values.
#pragma once

#include <optional>
#include <vector>

#include "base/fail.h"
#include "tensorferry/metadata.h"

namespace ferry {

template <class T>
inline constexpr bool kIsVector = false;
template <class T>
inline constexpr bool kIsVector<std::vector<T>> = true;

// Returns the value if it is a non-negative integer of any width. Returns nothing for any other value, or for null.
std::optional<uint64_t> as_count(const Value* value);

// Returns a string unchanged, and any other value as JSON.
inline std::string as_text(const Value& value) {
  const auto* text = value.get_if<std::string>();
  return text != nullptr ? *text : value.to_json();
}

// Works like Metadata::get, but if the value is a string, parses it as a T. safetensors holds only strings, so a typed
// value that was written there comes back as JSON text.
template <class T>
std::optional<T> value_of(const Metadata& metadata, std::string_view key) {
  const Value* value = metadata.find(key);
  const std::string* text = value != nullptr ? value->get_if<std::string>() : nullptr;
  if (text == nullptr) return metadata.get<T>(key);
  try {
    return *Value::parse(Value(T()).type_name(), *text).template get_if<T>();
  } catch (const std::invalid_argument& error) {
    fail<FormatError>("metadata key {}: {}", quote(key), error.what());
  }
}

// Works like `value_of` for an array, and returns an empty array if the key is absent.
template <class T>
std::vector<T> list_of(const Metadata& metadata, std::string_view key) {
  return value_of<std::vector<T>>(metadata, key).value_or(std::vector<T>());
}

}  // namespace ferry
