// AWS's standard variables and files, with botocore's precedence. Nothing is asked of an instance metadata service, and
// no program is run.
#pragma once

#include <string>

#include "tensorferry/open.h"

namespace ferry::remote {

struct AwsSettings {
  // Throws UnsupportedError if AWS's own tools would get their key in a way that we do not follow.
  static AwsSettings read(const OpenOptions& options);

  // Empty for anonymous requests.
  std::string key_id;
  std::string secret;
  std::string session_token;

  std::string region;
  std::string endpoint;          // Empty for AWS's own.
  std::string addressing_style;  // "path", "virtual", or anything else to choose.
  // These three choose among AWS's own endpoints.
  bool fips = false;
  bool dual_stack = false;
  bool accelerate = false;
  std::string ca_bundle;  // A path, or empty.
  bool requester_pays = false;
};

}  // namespace ferry::remote
