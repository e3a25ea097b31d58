// Where each system's libcurl comes from.
#pragma once

namespace ferry::remote {

// Returns the address of a function of libcurl, or null if libcurl lacks it. Throws UnsupportedError if there is no
// libcurl.
void* curl_function(const char* name);

// Takes the easy handle of a request that has no bundle of certificates. Where libcurl may not verify the server
// itself, an untrusted one ends the request with CURLE_ABORTED_BY_CALLBACK.
void trust_only_system_authorities(void* request);

}  // namespace ferry::remote
