#include "remote/curl_library.h"

#include "base/fail.h"
#include "base/system.h"

namespace ferry::remote {

void* curl_function(const char* name) {
  static const SharedLibrary library = [] {
    SharedLibrary usual("libcurl.so.4");
    if (usual.failure().empty()) return usual;
    if (SharedLibrary other("libcurl-gnutls.so.4"); other.failure().empty()) return other;
    fail<UnsupportedError>("URLs need libcurl ({}); install it, as with `apt-get install libcurl4`", usual.failure());
  }();
  return library.find(name);
}

void trust_only_system_authorities(void* /*request*/) {}

}  // namespace ferry::remote
