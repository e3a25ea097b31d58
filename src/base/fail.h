// Throwing and warning with a formatted message. Text that came from a file goes in through quote() or printable().
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "base/text.h"
#include "tensorferry/error.h"
#include "tensorferry/open.h"

namespace ferry {

template <class Exception, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Exception(fmt::format(format, std::forward<Args>(args)...));
}

// Starts the message with the source's name.
template <class Exception = FormatError, class... Args>
[[noreturn]] void fail_in(const Source& source, fmt::format_string<Args...> format, Args&&... args) {
  throw Exception(printable(source.name()) + ": " + fmt::format(format, std::forward<Args>(args)...));
}

// `what` needs `source` to be `needed` bytes long, and it is shorter. `whole` is its proper size, if that is known.
[[noreturn]] inline void fail_truncated(const Source& source, std::string_view what, uint64_t needed,
                                        uint64_t whole = 0) {
  fail_in<TruncatedError>(
      source, "truncated: {} needs the first {} bytes{}, but only {} were found; download or copy it again", what,
      needed, whole > needed ? fmt::format(" (and the whole file {})", whole) : "", source.size());
}

template <class... Args>
void warn(const WarningHandler& handler, fmt::format_string<Args...> format, Args&&... args) {
  if (handler) handler(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace ferry
