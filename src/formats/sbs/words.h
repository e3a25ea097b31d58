// The table of contents and the config are serialized as u32 words, with no tags. A string is a count of words and its
// padded bytes. A vector is a count and its elements. A record is a count of words and its fields.
#pragma once

#include <bit>
#include <cmath>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/bytes.h"
#include "base/fail.h"

namespace ferry::sbs {

inline constexpr size_t kLongestString = 256;
inline constexpr size_t kLongestVector = 65536;

// Whether gemma.cpp accepts the text as a string: ASCII with no NUL, of at most kLongestString bytes.
bool is_plain_text(std::string_view text);

// Reads the fields of a record. A read past the record's end leaves its argument unchanged, so the fields that an older
// file lacks keep their defaults.
class WordReader {
 public:
  // `what` names the blob in messages.
  WordReader(const Source& source, std::string_view what, std::string_view bytes);

  size_t words_left() const { return bytes_.size() / 4; }
  // Returns the next word without consuming it. At least one word must be left.
  uint32_t peek() const { return load<uint32_t>(bytes_.data()); }

  template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void read(T& value) {
    if (bytes_.empty()) return;
    const auto word = load<uint32_t>(take(1).data());
    if constexpr (std::is_same_v<T, bool>) {
      value = word != 0;
    } else {
      value = std::bit_cast<T>(word);
    }
    if constexpr (std::is_same_v<T, float>) {
      if (!std::isfinite(value)) damaged("a number is not finite");
    }
  }
  void read(std::string& text);

  // Reads the length of a vector, string or record, and checks that at least as many words are left.
  uint32_t read_count();
  WordReader read_record();

  [[noreturn]] void damaged(std::string_view reason) const;

 private:
  std::string_view take(uint64_t words);

  const Source& source_;
  std::string_view what_;
  std::string_view bytes_;
};

class WordWriter {
 public:
  const std::string& bytes() const { return bytes_; }

  template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void write(T value) {
    if constexpr (std::is_same_v<T, bool>) {
      put<uint32_t>(bytes_, value ? 1 : 0);
    } else {
      put<uint32_t>(bytes_, std::bit_cast<uint32_t>(value));
    }
  }
  void write(const std::string& text);
  void write_record(const WordWriter& fields);

 private:
  std::string bytes_;
};

}  // namespace ferry::sbs
