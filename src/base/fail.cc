#include "base/fail.h"

namespace ferry {

std::string vmessage(const Source* source, fmt::string_view format, fmt::format_args args) {
  return (source == nullptr ? "" : printable(source->name()) + ": ") + fmt::vformat(format, args);
}

void vinexact(bool allowed, const WarningHandler& handler, fmt::string_view format, fmt::format_args args) {
  if (!allowed) throw InexactError(fmt::vformat(format, args) + " (--allow-inexact accepts that)");
  if (handler) handler(fmt::vformat(format, args));
}

void fail_truncated(const Source& source, std::string_view what, uint64_t needed, uint64_t whole) {
  fail_in<TruncatedError>(
      source, "truncated: {} needs the first {} bytes{}, but only {} were found; download or copy it again", what,
      needed, whole > needed ? fmt::format(" (and the whole file {})", whole) : "", source.size());
}

}  // namespace ferry
