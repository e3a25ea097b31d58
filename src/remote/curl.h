// The functions of libcurl, which starts only when the first URL is opened: loading it takes longer than a small job.
#pragma once

#include <curl/curl.h>

#include "base/fail.h"
#include "remote/curl_library.h"

namespace ferry::remote {

class Curl {
  // The address of a function, which converts to that function's type.
  struct Symbol {
    template <class Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function*>(address);
    }
    void* address;
  };

  static Symbol find(const char* name) {
    if (void* address = curl_function(name)) return {address};
    fail<UnsupportedError>("URLs need a libcurl that has {}", name);
  }

  Curl() {
    const decltype(&curl_global_init) start = find("curl_global_init");
    if (const CURLcode code = start(CURL_GLOBAL_DEFAULT); code != CURLE_OK)
      fail<RemoteError>("libcurl cannot start: {}", describe(code));
  }

 public:
  // Loads libcurl on the first call. Throws UnsupportedError if it is not installed.
  static const Curl& get() {
    static const Curl* const curl = new Curl;  // The network thread may use it while the process exits.
    return *curl;
  }

  decltype(&curl_easy_init) easy_init = find("curl_easy_init");
  decltype(&curl_easy_cleanup) easy_cleanup = find("curl_easy_cleanup");
  decltype(&curl_easy_setopt) set_option = find("curl_easy_setopt");
  decltype(&curl_easy_getinfo) get_info = find("curl_easy_getinfo");
  decltype(&curl_easy_strerror) describe = find("curl_easy_strerror");
  decltype(&curl_slist_append) list_append = find("curl_slist_append");
  decltype(&curl_slist_free_all) list_free = find("curl_slist_free_all");
  decltype(&curl_multi_init) multi_init = find("curl_multi_init");
  decltype(&curl_multi_setopt) multi_set_option = find("curl_multi_setopt");
  decltype(&curl_multi_add_handle) multi_add = find("curl_multi_add_handle");
  decltype(&curl_multi_remove_handle) multi_remove = find("curl_multi_remove_handle");
  decltype(&curl_multi_socket_action) multi_act = find("curl_multi_socket_action");
  decltype(&curl_multi_timeout) multi_timeout = find("curl_multi_timeout");
  decltype(&curl_multi_info_read) multi_next_message = find("curl_multi_info_read");
};

}  // namespace ferry::remote
