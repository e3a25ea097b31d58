// Converts metadata values to and from text, and between numeric types.
#include "tensor/value.h"

#include <cmath>
#include <utility>

#include "base/json.h"

namespace ferry {
namespace {

template <class T>
std::string name_of_type() {
  if constexpr (kIsVector<T>) {
    return name_of_type<typename T::value_type>() + "[]";
  } else if constexpr (std::is_same_v<T, Value>) {
    return "array";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "str";
  } else {
    return std::string(dtype_name(dtype_of<T>()));
  }
}

template <class T>
void append_json(std::string& out, const T& value) {
  if constexpr (kIsVector<T>) {
    out += '[';
    for (size_t i = 0; i < value.size(); ++i) append_json<typename T::value_type>(out += i == 0 ? "" : ", ", value[i]);
    out += ']';
  } else if constexpr (std::is_same_v<T, Value>) {
    out += value.to_json();
  } else if constexpr (std::is_same_v<T, std::string>) {
    out += json_string(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    if (!std::isfinite(value)) {
      out += std::isnan(value) ? R"("NaN")" : value > 0 ? R"("Infinity")" : R"("-Infinity")";
    } else if constexpr (std::is_same_v<T, float>) {
      out += json_real(value).text;
    } else {
      const std::string digits = fmt::format("{}", value);
      out += digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
    }
  } else {
    out += fmt::format("{}", value);
  }
}

template <class T>
T parse_as(std::string_view text) {
  std::optional<T> value;
  if constexpr (kIsVector<T>) {
    try {
      const Json list = parse_json(text, quote(text), {});
      if (list.kind == Json::Kind::kArray) value.emplace();
      for (size_t i = 0; value && i < list.items.size(); ++i) {
        const Json& item = list.items[i];
        value->push_back(parse_as<typename T::value_type>(item.kind == Json::Kind::kString ? item.text : item.dump()));
      }
    } catch (const Error&) {
      value.reset();
    }
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = text;
  } else if constexpr (std::is_same_v<T, bool>) {
    const std::string word = lower_case(trimmed(text));
    if (word == "true" || word == "1") value = true;
    if (word == "false" || word == "0") value = false;
  } else if constexpr (!std::is_same_v<T, Value>) {
    const std::string_view digits = trimmed(text);
    value = parse_number<T>(digits.substr(digits.starts_with('+') ? 1 : 0));
  }
  if (!value) {
    fail<std::invalid_argument>("{} is not a value of type {}{}", quote(text), name_of_type<T>(),
                                kIsVector<T> ? "; write an array as JSON, like [1, 2] or [\"a\", \"b\"]" : "");
  }
  return std::move(*value);
}

template <size_t Index = 0>
Value parse_typed(std::string_view type, std::string_view text) {
  if constexpr (Index == std::variant_size_v<Value::Variant>) {
    fail<std::invalid_argument>(
        "{} is not a metadata type; they are str, bool, u8 to u64, i8 to i64, f32 and f64, with [] for an array",
        quote(type));
  } else {
    using T = std::variant_alternative_t<Index, Value::Variant>;
    return name_of_type<T>() == type ? Value(parse_as<T>(text)) : parse_typed<Index + 1>(type, text);
  }
}

// Returns our own name for a type that may be spelled in another usual way, such as "float32" or "string".
std::string canonical_type(std::string_view type) {
  if (type.ends_with("[]")) return canonical_type(type.substr(0, type.size() - 2)) + "[]";
  std::string name = lower_case(type);
  if (name == "string") return "str";
  try {
    return std::string(dtype_name(parse_dtype(name)));
  } catch (const std::invalid_argument&) {
    return name;
  }
}

template <class T>
constexpr bool kIsInteger = std::is_integral_v<T> && !std::is_same_v<T, bool>;

// Returns nothing if the types do not match, or if an integer does not fit.
template <class To, class From>
std::optional<To> converted(const From& from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (kIsInteger<To> && kIsInteger<From>) {
    if (std::in_range<To>(from)) return static_cast<To>(from);
  } else if constexpr (std::is_floating_point_v<To> && (kIsInteger<From> || std::is_floating_point_v<From>)) {
    return static_cast<To>(from);
  } else if constexpr (kIsVector<To> && kIsVector<From>) {
    To list;
    for (size_t i = 0; i < from.size(); ++i) {
      const auto item = converted<typename To::value_type, typename From::value_type>(from[i]);
      if (!item) return std::nullopt;
      list.push_back(*item);
    }
    return list;
  }
  return std::nullopt;
}

template <class T>
std::optional<T> converted_value(const Value& value) {
  return std::visit([](const auto& stored) { return converted<T>(stored); }, value.variant());
}

}  // namespace

std::string Value::type_name() const {
  return std::visit([]<class T>(const T& /*value*/) { return name_of_type<T>(); }, *variant_);
}

std::string Value::to_json() const {
  std::string out;
  std::visit([&](const auto& value) { append_json(out, value); }, *variant_);
  return out;
}

Value Value::parse(std::string_view type, std::string_view text) { return parse_typed(canonical_type(type), text); }

bool Value::operator==(const Value& other) const { return *variant_ == *other.variant_; }

template <class T>
std::optional<T> Metadata::get(std::string_view key) const {
  const Value* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (std::optional<T> result = converted_value<T>(*value)) return result;
  const std::string json = value->to_json();
  const std::string_view start = first_code_points(json, 60);
  fail<FormatError>("metadata key {} is the {} {}{}, which cannot be read as {}", quote(key), value->type_name(), start,
                    start.size() < json.size() ? "..." : "", name_of_type<T>());
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FERRY_GETTERS(T)                                           \
  template std::optional<T> Metadata::get(std::string_view) const; \
  template std::optional<std::vector<T>> Metadata::get(std::string_view) const
// NOLINTEND(bugprone-macro-parentheses)
FERRY_GETTERS(std::string);
FERRY_GETTERS(bool);
FERRY_GETTERS(uint8_t);
FERRY_GETTERS(int8_t);
FERRY_GETTERS(uint16_t);
FERRY_GETTERS(int16_t);
FERRY_GETTERS(uint32_t);
FERRY_GETTERS(int32_t);
FERRY_GETTERS(uint64_t);
FERRY_GETTERS(int64_t);
FERRY_GETTERS(float);
FERRY_GETTERS(double);

std::optional<uint64_t> as_count(const Value* value) {
  return value == nullptr ? std::nullopt : converted_value<uint64_t>(*value);
}

}  // namespace ferry
