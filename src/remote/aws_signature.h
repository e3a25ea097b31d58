// AWS Signature Version 4 for S3. libcurl can sign too, but many of its versions sign some paths and queries wrongly.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "remote/url.h"

namespace ferry::remote {

struct AwsSigner {
  // Returns the header lines that authorize a GET of `url` at the time `now`. The signature covers only the returned
  // headers, so the request may carry further ones, such as Range.
  std::vector<std::string> headers_for(const Url& url, std::time_t now) const;

  std::string key_id = {};
  std::string secret = {};
  std::string session_token = {};
  std::string region = {};
  bool requester_pays = false;
};

}  // namespace ferry::remote
