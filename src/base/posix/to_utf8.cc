#include <iconv.h>

#include <cerrno>

#include "base/system.h"
#include "base/text.h"

namespace ferry {

std::string to_utf8(std::string bytes, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) fail_system({errno, std::generic_category()}, "decode", encoding);
  std::string text(3 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  ::iconv(converter, &in, &in_left, &out, &out_left);
  ::iconv_close(converter);
  return std::string(text.data(), out).append(in, in_left);
}

}  // namespace ferry
