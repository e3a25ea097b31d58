// A user's regular expression for the names of tensors, in ECMAScript's syntax.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace ferry {

class NamePattern {
 public:
  enum class Case : uint8_t { kExact, kAny };

  // `flag` is the option's name, for messages, and must outlive this object. Throws std::invalid_argument.
  NamePattern(std::string_view flag, const std::string& pattern, Case letters);

  // Returns whether the pattern matches anywhere in `name`. A very long name is an UnsupportedError, also in `replace`.
  bool is_in(const std::string& name) const;
  // Turns a replacement in which \1, \g<1> or $1 stands for a group into the format that `replace` takes. Throws
  // std::invalid_argument if the pattern has no such group.
  std::string format_of(std::string_view replacement) const;
  // Replaces every match.
  std::string replace(const std::string& name, const std::string& format) const;

 private:
  struct Compiled;
  void check_length(const std::string& name) const;

  std::string_view flag_;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace ferry
