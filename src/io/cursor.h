#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/fail.h"
#include "tensorferry/io.h"

namespace ferry {

// Reads a Source forwards through a buffer, for parsing headers. It checks bounds before it allocates. In each method,
// `what` names the field for the error message.
class Cursor {
 public:
  // `check_reach`, if given, is called with the end position of each read before it happens, and may throw.
  explicit Cursor(const Source& source, uint64_t position = 0, std::function<void(uint64_t)> check_reach = {})
      : source_(source), source_name_(source.name()), position_(position), check_reach_(std::move(check_reach)) {}

  const std::string& source_name() const { return source_name_; }
  uint64_t position() const { return position_; }
  void set_big_endian(bool big_endian) { big_endian_ = big_endian; }
  bool big_endian() const { return big_endian_; }

  // Throws unless `size` more bytes follow.
  void require(uint64_t size, std::string_view what) const;
  void skip(uint64_t size, std::string_view what);

  // Reads `size` bytes. The view is valid until the next read.
  std::string_view bytes(uint64_t size, std::string_view what);

  template <class T>
  T number(std::string_view what) {
    const T value = load<T>(bytes(sizeof(T), what).data());
    return big_endian_ ? byte_swapped(value) : value;
  }

  template <class Exception = FormatError, class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    fail_in<Exception>(source_, "byte {}: {}", position_, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  const Source& source_;
  std::string source_name_;
  uint64_t position_;
  std::function<void(uint64_t)> check_reach_;
  bool big_endian_ = false;
  std::string buffer_;
  uint64_t buffer_start_ = 0;
};

}  // namespace ferry
