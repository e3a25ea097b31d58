// Throwing and warning with a formatted message. Pass any text from a file through quote() or printable().
//
// These functions have hundreds of callers. To keep those quick to compile, the variadic templates only pack their
// arguments, and hand them to a function whose name starts with "v", as fmt::format does with fmt::vformat.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "base/text.h"
#include "tensorferry/error.h"
#include "tensorferry/open.h"

namespace ferry {

// Formats a message, and starts it with the name of `source` unless that is null.
std::string vmessage(const Source* source, fmt::string_view format, fmt::format_args args);
void vinexact(bool allowed, const WarningHandler& handler, fmt::string_view format, fmt::format_args args);

template <class Exception>
[[noreturn]] void vfail(const Source* source, fmt::string_view format, fmt::format_args args) {
  throw Exception(vmessage(source, format, args));
}

template <class Exception, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  vfail<Exception>(nullptr, format, fmt::make_format_args(args...));
}

// Throws an exception whose message starts with the source's name.
template <class Exception = FormatError, class... Args>
[[noreturn]] void fail_in(const Source& source, fmt::format_string<Args...> format, Args&&... args) {
  vfail<Exception>(&source, format, fmt::make_format_args(args...));
}

// Throws TruncatedError for a source that is shorter than the `needed` bytes that `what` requires. `whole` is the size
// that the file should have, if that is known.
[[noreturn]] void fail_truncated(const Source& source, std::string_view what, uint64_t needed, uint64_t whole = 0);

template <class... Args>
void warn(const WarningHandler& handler, fmt::format_string<Args...> format, Args&&... args) {
  vinexact(true, handler, format, fmt::make_format_args(args...));
}

// Reports that the result would hold or compute something other than its source does. Throws InexactError, or only
// warns if the user has allowed that. The message must suit both an error and a warning: it gives the cause, and any
// remedy that is better than --allow-inexact. `options` is anything with the members `allow_inexact` and `on_warning`.
template <class Options, class... Args>
void inexact(const Options& options, fmt::format_string<Args...> format, Args&&... args) {
  vinexact(options.allow_inexact, options.on_warning, format, fmt::make_format_args(args...));
}

// The two options that `inexact` reads, for code that needs no others.
struct Leniency {
  bool allow_inexact = false;
  WarningHandler on_warning = {};

  template <class Options>
  static Leniency of(const Options& options) {
    return {options.allow_inexact, options.on_warning};
  }
};

}  // namespace ferry
