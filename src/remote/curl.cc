#include "remote/curl.h"

#include "base/fail.h"
#include "base/system.h"

namespace ferry::remote {
namespace {

SharedLibrary find_library() {
#ifdef __APPLE__
  SharedLibrary library("libcurl.4.dylib");
#else
  SharedLibrary library("libcurl.so.4");
  if (!library.failure().empty()) {
    if (SharedLibrary other("libcurl-gnutls.so.4"); other.failure().empty()) return other;
  }
#endif
  if (!library.failure().empty())
    fail<UnsupportedError>("URLs need libcurl ({}); install it, as with `apt-get install libcurl4`", library.failure());
  return library;
}

Curl load() {
  const SharedLibrary library = find_library();
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(library.find(name));
    if (function == nullptr) fail<UnsupportedError>("URLs need a libcurl that has {}", name);
  };
  Curl curl{};
  find(curl.easy_init, "curl_easy_init");
  find(curl.easy_cleanup, "curl_easy_cleanup");
  find(curl.set_option, "curl_easy_setopt");
  find(curl.get_info, "curl_easy_getinfo");
  find(curl.describe, "curl_easy_strerror");
  find(curl.list_append, "curl_slist_append");
  find(curl.list_free, "curl_slist_free_all");
  find(curl.multi_init, "curl_multi_init");
  find(curl.multi_set_option, "curl_multi_setopt");
  find(curl.multi_add, "curl_multi_add_handle");
  find(curl.multi_remove, "curl_multi_remove_handle");
  find(curl.multi_act, "curl_multi_socket_action");
  find(curl.multi_timeout, "curl_multi_timeout");
  find(curl.multi_next_message, "curl_multi_info_read");

  decltype(&curl_global_init) start = nullptr;
  find(start, "curl_global_init");
  if (const CURLcode code = start(CURL_GLOBAL_DEFAULT); code != CURLE_OK)
    fail<RemoteError>("libcurl cannot start: {}", curl.describe(code));
  return curl;
}

}  // namespace

const Curl& Curl::get() {
  static const Curl curl = load();
  return curl;
}

}  // namespace ferry::remote
