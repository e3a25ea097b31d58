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

// Reports that the result would hold or compute something other than its source does. It throws InexactError, or only
// warns if the user has allowed that. The message must read well either way: it gives the cause, and any better cure.
// `options` is anything with the members `allow_inexact` and `on_warning`.
template <class Options, class... Args>
void inexact(const Options& options, fmt::format_string<Args...> format, Args&&... args) {
  const std::string message = fmt::format(format, std::forward<Args>(args)...);
  if (!options.allow_inexact) throw InexactError(message + " (--allow-inexact accepts that)");
  if (options.on_warning) options.on_warning(message);
}

// The options that `inexact` takes, for code that needs no others.
struct Leniency {
  bool allow_inexact = false;
  WarningHandler on_warning = {};

  template <class Options>
  static Leniency of(const Options& options) {
    return {options.allow_inexact, options.on_warning};
  }
};

}  // namespace ferry
