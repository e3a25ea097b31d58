#include "remote/curl_library.h"

#include "base/fail.h"
#include "base/system.h"

namespace ferry::remote {

void* curl_function(const char* name) {
  static const SharedLibrary library("libcurl.4.dylib");
  if (!library.failure().empty()) fail<UnsupportedError>("URLs need the system's libcurl ({})", library.failure());
  return library.find(name);
}

void trust_only_system_authorities(void* /*request*/) {}

}  // namespace ferry::remote
