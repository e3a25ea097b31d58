// Reads and writes metadata values. A string is a u64 length and its bytes. An array is a type code, a u64 count and
// the items, which have no type codes of their own.
#include <tuple>

#include "base/arithmetic.h"
#include "base/limits.h"
#include "formats/gguf/edit.h"
#include "formats/gguf/gguf.h"
#include "tensor/value.h"

namespace ferry::gguf {
namespace {

// A type's index in this tuple is its GGUF code. Value stands for an array.
using Types = std::tuple<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, float, bool, std::string, Value,
                         uint64_t, int64_t, double>;

template <class T, uint32_t Code = 0>
constexpr uint32_t code_of() {
  if constexpr (std::is_same_v<std::conditional_t<kIsVector<T>, Value, T>, std::tuple_element_t<Code, Types>>) {
    return Code;
  } else {
    return code_of<T, Code + 1>();
  }
}

class ValueReader {
 public:
  ValueReader(Cursor& in, std::string_view key, const Limits& limits)
      : in_(in), what_("key " + quote(key)), limits_(limits) {}

  // Reads a type code, then one item of that type or an array of them.
  Value typed(bool array) { return of_type(in_.number<uint32_t>(what_), array); }

 private:
  template <uint32_t Code = 0>
  Value of_type(uint32_t code, bool array) {
    if constexpr (Code == std::tuple_size_v<Types>) {
      in_.fail("{} has the unknown type {}", what_, code);
    } else {
      using T = std::tuple_element_t<Code, Types>;
      if (code != Code) return of_type<Code + 1>(code, array);
      return array ? Value(items<T>()) : Value(item<T>());
    }
  }

  template <class T>
  T item() {
    if constexpr (std::is_same_v<T, Value>) {
      check_nesting(limits_, in_.source_name(), ++depth_);
      Value array = typed(true);
      --depth_;
      return array;
    } else if constexpr (std::is_same_v<T, std::string>) {
      return read_string(in_, what_);
    } else if constexpr (std::is_same_v<T, bool>) {
      return in_.number<uint8_t>(what_) != 0;
    } else {
      return in_.number<T>(what_);
    }
  }

  template <class T>
  std::vector<T> items() {
    const auto count = in_.number<uint64_t>(what_);
    in_.require(saturating_mul(count, std::is_arithmetic_v<T> ? sizeof(T) : sizeof(uint64_t)), what_);
    std::vector<T> list;
    // Each nested array could claim the rest of the file, so no memory is reserved for an array of arrays.
    if constexpr (!std::is_same_v<T, Value>) list.reserve(count);
    for (uint64_t i = 0; i < count; ++i) list.push_back(item<T>());
    return list;
  }

  Cursor& in_;
  std::string what_;
  const Limits& limits_;
  uint64_t depth_ = 0;
};

class ValueWriter {
 public:
  ValueWriter(std::string& out, bool big_endian) : out_(out), big_endian_(big_endian) {}

  // Writes a type code, then the value.
  void typed(const Value& value) {
    std::visit(
        [&]<class T>(const T& stored) {
          item<uint32_t>(code_of<T>());
          item(stored);
        },
        value.variant());
  }

  template <class T>
  void item(const T& value) {
    if constexpr (kIsVector<T>) {
      using Item = typename T::value_type;
      item<uint32_t>(code_of<Item>());
      item<uint64_t>(value.size());
      for (size_t i = 0; i < value.size(); ++i) item<Item>(value[i]);
    } else if constexpr (std::is_same_v<T, Value>) {
      std::visit(
          [&]<class Inner>(const Inner& inner) {
            if constexpr (!kIsVector<Inner>) throw std::invalid_argument("an array of Values may hold only arrays");
            item(inner);
          },
          value.variant());
    } else if constexpr (std::is_same_v<T, std::string>) {
      item<uint64_t>(value.size());
      out_ += value;
    } else {
      put<T>(out_, big_endian_ ? byte_swapped(value) : value);
    }
  }

 private:
  std::string& out_;
  bool big_endian_;
};

}  // namespace

std::string read_string(Cursor& in, std::string_view what) {
  return std::string(in.bytes(in.number<uint64_t>(what), what));
}

void write_string(std::string& out, std::string_view text) {
  put<uint64_t>(out, text.size());
  out += text;
}

Value read_value(Cursor& in, std::string_view key, const Limits& limits) {
  return ValueReader(in, key, limits).typed(false);
}

void write_value(std::string& out, const Value& value) { ValueWriter(out, false).typed(value); }

void write_entry(std::string& out, const std::string& key, const Value& value, bool big_endian) {
  ValueWriter writer(out, big_endian);
  writer.item(key);
  writer.typed(value);
}

}  // namespace ferry::gguf
