// Where each system's libcurl comes from.
#pragma once

namespace ferry::remote {

// Returns the address of a function of libcurl, or null if libcurl lacks it. Throws UnsupportedError if there is no
// libcurl.
void* curl_function(const char* name);

}  // namespace ferry::remote
