// The functions of libcurl. It is loaded only when the first URL is opened, since loading takes longer than a small
// job.
#pragma once

#include <curl/curl.h>

namespace ferry::remote {

struct Curl {
  // Loads libcurl on the first call. Throws UnsupportedError if it is not installed.
  static const Curl& get();

  decltype(&curl_easy_init) easy_init;
  decltype(&curl_easy_cleanup) easy_cleanup;
  decltype(&curl_easy_setopt) set_option;
  decltype(&curl_easy_getinfo) get_info;
  decltype(&curl_easy_strerror) describe;
  decltype(&curl_slist_append) list_append;
  decltype(&curl_slist_free_all) list_free;
  decltype(&curl_multi_init) multi_init;
  decltype(&curl_multi_setopt) multi_set_option;
  decltype(&curl_multi_add_handle) multi_add;
  decltype(&curl_multi_remove_handle) multi_remove;
  decltype(&curl_multi_socket_action) multi_act;
  decltype(&curl_multi_timeout) multi_timeout;
  decltype(&curl_multi_info_read) multi_next_message;
};

}  // namespace ferry::remote
