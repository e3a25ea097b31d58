// Windows has no libcurl to load, so it is linked.
#include "remote/curl_library.h"

#include <curl/curl.h>

#include <string_view>

namespace ferry::remote {

void* curl_function(const char* name) {
#define FERRY_OFFER(function) \
  if (std::string_view(name) == #function) return reinterpret_cast<void*>(&function)
  FERRY_OFFER(curl_global_init);
  FERRY_OFFER(curl_easy_init);
  FERRY_OFFER(curl_easy_cleanup);
  FERRY_OFFER(curl_easy_setopt);
  FERRY_OFFER(curl_easy_getinfo);
  FERRY_OFFER(curl_easy_strerror);
  FERRY_OFFER(curl_slist_append);
  FERRY_OFFER(curl_slist_free_all);
  FERRY_OFFER(curl_multi_init);
  FERRY_OFFER(curl_multi_setopt);
  FERRY_OFFER(curl_multi_add_handle);
  FERRY_OFFER(curl_multi_remove_handle);
  FERRY_OFFER(curl_multi_socket_action);
  FERRY_OFFER(curl_multi_timeout);
  FERRY_OFFER(curl_multi_info_read);
#undef FERRY_OFFER
  return nullptr;
}

}  // namespace ferry::remote
