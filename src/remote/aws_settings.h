// AWS's standard variables and files. Nothing is asked of an instance metadata service, and no program is run.
#pragma once

#include <string>

#include "tensorferry/open.h"

namespace ferry::remote {

struct AwsSettings {
  static AwsSettings read(const OpenOptions& options);

  // Empty for anonymous requests.
  std::string key_id;
  std::string secret;
  std::string session_token;
  // Why there is no key, if a profile has a way to one that we do not follow.
  std::string unfollowed;

  std::string region;
  std::string endpoint;          // Empty for AWS's own.
  std::string addressing_style;  // "path", "virtual", or anything else to choose.
  bool requester_pays = false;
};

}  // namespace ferry::remote
