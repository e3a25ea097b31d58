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

  // `flag` is a constant text that messages start with. Throws std::invalid_argument.
  NamePattern(std::string_view flag, const std::string& pattern, Case letters);

  // Whether it matches anywhere in the name. This and `replace` throw UnsupportedError for a very long name.
  bool is_in(const std::string& name) const;
  // Turns a replacement in which \1, \g<1> or $1 stands for a group into the form that `replace` takes. Throws
  // std::invalid_argument if there is no such group.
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
