// Reads, makes and sets metadata values.
#include <fmt/core.h>
#include <tensorferry/error.h>
#include <tensorferry/open.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "handles.h"

namespace ferry::c {
namespace {

// The C++ type of an item, for each ferry_type in order.
using ItemTypes = std::tuple<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, float, bool, std::string, Value,
                             uint64_t, int64_t, double>;
static_assert(sizeof(bool) == 1);

template <class T, ferry_type Type = 0>
constexpr ferry_type type_of() {
  if constexpr (std::is_same_v<T, std::tuple_element_t<Type, ItemTypes>>) {
    return Type;
  } else {
    return type_of<T, Type + 1>();
  }
}

template <class T>
ferry_value_info info_of(const T& item) {
  return {0, 0, type_of<T>(), 1, std::is_arithmetic_v<T> ? &item : nullptr};
}

template <class T>
ferry_value_info info_of(const std::vector<T>& items) {
  ferry_value_info info = {0, 1, type_of<T>(), items.size(), nullptr};
  if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) info.items = items.data();
  return info;
}

ferry_value_info value_info(const ferry_value& handle) {
  ferry_value_info info = std::visit([](const auto& held) { return info_of(held); }, handle.value.variant());
  if (!handle.bools.empty()) info.items = handle.bools.data();
  return info;
}

template <class T>
Value value_of_numbers(const void* first, uint64_t count, bool is_array) {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  check_count(first, count, sizeof(Stored), "items");
  std::vector<Stored> stored(count);
  if (count != 0) std::memcpy(stored.data(), first, count * sizeof(Stored));
  return is_array ? Value(std::vector<T>(stored.begin(), stored.end())) : Value(static_cast<T>(stored[0]));
}

template <ferry_type Type = 0>
Value value_of_type(ferry_type type, const void* first, uint64_t count, bool is_array) {
  if constexpr (Type == std::tuple_size_v<ItemTypes>) {
    refuse("item_type", fmt::format("is {}, which is not the type of a number or a bool", type));
  } else {
    using T = std::tuple_element_t<Type, ItemTypes>;
    if constexpr (std::is_arithmetic_v<T>) {
      if (type == Type) return value_of_numbers<T>(first, count, is_array);
    }
    return value_of_type<Type + 1>(type, first, count, is_array);
  }
}

// A key that is known to be in an archive's metadata.
struct FoundKey {
  const Metadata& metadata;
  std::string_view key;
  const Value& value;
};

FoundKey find_key(const ferry_archive* archive, const char* key, int64_t key_length, bool needs_message) {
  const Metadata& metadata = checked(archive, "archive").archive.metadata;
  const std::string_view wanted = text_of(key, key_length, "key");
  if (!needs_message && !metadata.contains(wanted)) throw std::out_of_range("");
  return {metadata, wanted, metadata.at(wanted)};
}

template <class T, class Output>
ferry_status get_scalar(const ferry_archive* archive, const char* key, int64_t key_length, Output* result,
                        std::string_view argument, ferry_error** error) {
  return guarded(error, [&] {
    Output& scalar = output(result, argument);
    const FoundKey found = find_key(archive, key, key_length, error != nullptr);
    scalar = found.metadata.require<T>(found.key);
  });
}

void lend_text(const std::string& lent, const char** text, int64_t* length) {
  *text = lent.c_str();
  if (length != nullptr) *length = std::ssize(lent);
}

template <class T>
const T& item_of_array(const Value& value, uint64_t index, std::string_view what) {
  const auto* items = value.get_if<std::vector<T>>();
  if (items == nullptr) throw FormatError(fmt::format("a value of type {} holds no {}", value.type_name(), what));
  return item_at(*items, index);
}

// Whether an array, counted with the arrays inside it, is more than `depth` deep.
bool is_deeper_than(const Value& array, uint64_t depth) {
  if (depth == 0) return true;
  const auto* inner = array.get_if<std::vector<Value>>();
  return inner != nullptr &&
         std::ranges::any_of(*inner, [&](const Value& item) { return is_deeper_than(item, depth - 1); });
}

template <class Make>
ferry_status make_value(ferry_value** value, ferry_error** error, const Make& make) {
  return guarded(error, [&] {
    ferry_value*& made = output(value, "value");
    made = new ferry_value(make());
  });
}

}  // namespace
}  // namespace ferry::c

using namespace ferry::c;

ferry_status ferry_archive_get_int(const ferry_archive* archive, const char* key, int64_t key_length, int64_t* number,
                                   ferry_error** error) {
  return get_scalar<int64_t>(archive, key, key_length, number, "number", error);
}

ferry_status ferry_archive_get_uint(const ferry_archive* archive, const char* key, int64_t key_length, uint64_t* number,
                                    ferry_error** error) {
  return get_scalar<uint64_t>(archive, key, key_length, number, "number", error);
}

ferry_status ferry_archive_get_double(const ferry_archive* archive, const char* key, int64_t key_length, double* number,
                                      ferry_error** error) {
  return get_scalar<double>(archive, key, key_length, number, "number", error);
}

ferry_status ferry_archive_get_bool(const ferry_archive* archive, const char* key, int64_t key_length, int32_t* truth,
                                    ferry_error** error) {
  return get_scalar<bool>(archive, key, key_length, truth, "truth", error);
}

ferry_status ferry_archive_get_string(const ferry_archive* archive, const char* key, int64_t key_length,
                                      const char** text, int64_t* length, ferry_error** error) {
  return guarded(error, [&] {
    clear(text, length);
    not_null(text, "text");
    const FoundKey found = find_key(archive, key, key_length, error != nullptr);
    const auto* string = found.value.get_if<std::string>();
    if (string != nullptr) return lend_text(*string, text, length);
    found.metadata.get<std::string>(found.key);  // This throws, and names both types.
  });
}

uint64_t ferry_archive_key_count(const ferry_archive* archive) {
  return is_handle(archive) ? archive->archive.metadata.size() : 0;
}

ferry_status ferry_archive_key_at(const ferry_archive* archive, uint64_t index, const char** key, int64_t* key_length,
                                  ferry_value** value, ferry_error** error) {
  return guarded(error, [&] {
    clear(key, key_length, value);
    not_null(key, "key");
    const ferry::Metadata::Entry& entry = item_at(checked(archive, "archive").archive.metadata, index);
    if (value != nullptr) *value = new ferry_value(entry.second);
    lend_text(entry.first, key, key_length);
  });
}

ferry_status ferry_archive_find_value(const ferry_archive* archive, const char* key, int64_t key_length,
                                      ferry_value** value, ferry_error** error) {
  return make_value(value, error, [&] { return find_key(archive, key, key_length, error != nullptr).value; });
}

ferry_status ferry_archive_set_value(ferry_archive* archive, const char* key, int64_t key_length,
                                     const ferry_value* value, ferry_error** error) {
  return guarded(error, [&] {
    checked(archive, "archive")
        .archive.metadata.set(std::string(text_of(key, key_length, "key")), checked(value, "value").value);
  });
}

ferry_status ferry_archive_remove_value(ferry_archive* archive, const char* key, int64_t key_length,
                                        ferry_error** error) {
  return guarded(error, [&] { checked(archive, "archive").archive.metadata.erase(text_of(key, key_length, "key")); });
}

ferry_status ferry_value_get_info(const ferry_value* value, ferry_value_info* info, ferry_error** error) {
  return guarded(error, [&] { fill_struct(info, [&] { return value_info(checked(value, "value")); }); });
}

ferry_status ferry_value_string_at(const ferry_value* value, uint64_t index, const char** text, int64_t* length,
                                   ferry_error** error) {
  return guarded(error, [&] {
    clear(text, length);
    not_null(text, "text");
    const auto* only = checked(value, "value").value.get_if<std::string>();
    if (only != nullptr) check_index(index, 1);
    lend_text(only != nullptr ? *only : item_of_array<std::string>(value->value, index, "strings"), text, length);
  });
}

ferry_status ferry_value_array_at(const ferry_value* value, uint64_t index, ferry_value** array, ferry_error** error) {
  return guarded(error, [&] {
    ferry_value*& found = output(array, "array");
    found = new ferry_value(item_of_array<ferry::Value>(checked(value, "value").value, index, "arrays"));
  });
}

ferry_status ferry_value_to_json(const ferry_value* value, char** json, ferry_error** error) {
  return guarded(error, [&] {
    char*& text = output(json, "json");
    text = copy_to_block(checked(value, "value").value.to_json()).release();
  });
}

void ferry_value_free(ferry_value* value) { free_handle(value); }

ferry_status ferry_value_parse(const char* type, const char* text, int64_t length, ferry_value** value,
                               ferry_error** error) {
  return make_value(value, error,
                    [&] { return ferry::Value::parse(not_null(type, "type"), text_of(text, length, "text")); });
}

ferry_status ferry_value_from_numbers(ferry_type item_type, const void* items, uint64_t count, int32_t is_array,
                                      ferry_value** value, ferry_error** error) {
  return make_value(value, error, [&] {
    if (is_array == 0 && count != 1) refuse("count", "must be 1 for a value that is not an array");
    return value_of_type(item_type, items, count, is_array != 0);
  });
}

ferry_status ferry_value_from_strings(const char* const* texts, const int64_t* lengths, uint64_t count,
                                      ferry_value** value, ferry_error** error) {
  return make_value(value, error, [&] {
    std::vector<std::string> strings;
    for (const char* text : items_of(texts, count, "texts")) {
      const int64_t length = lengths != nullptr ? lengths[strings.size()] : int64_t{FERRY_NUL_TERMINATED};
      strings.emplace_back(text_of(text, length, "texts[i]"));
    }
    return ferry::Value(std::move(strings));
  });
}

ferry_status ferry_value_from_arrays(const ferry_value* const* arrays, uint64_t count, ferry_value** value,
                                     ferry_error** error) {
  return make_value(value, error, [&] {
    std::vector<ferry::Value> items;
    for (const ferry_value* array : items_of(arrays, count, "arrays")) {
      if (value_info(checked(array, "arrays[i]")).is_array == 0) refuse("arrays[i]", "is not an array");
      items.push_back(array->value);
    }
    // Writing and freeing a value take room on the stack for each level.
    ferry::Value nested(std::move(items));
    if (const uint64_t most = ferry::Limits().max_nesting; is_deeper_than(nested, most))
      refuse("arrays", fmt::format("would be nested more than {} deep", most));
    return nested;
  });
}
