// Reads AWS's standard environment variables and files, with botocore's precedence. It never contacts an instance
// metadata service or runs a program.
#pragma once

#include <string>

#include "tensorferry/open.h"

namespace ferry::remote {

struct AwsSettings {
  // Throws UnsupportedError if AWS's own tools would use a credential provider that is not supported here.
  static AwsSettings read(const OpenOptions& options);

  // The access key. All three parts are empty for anonymous requests.
  std::string key_id;
  std::string secret;
  std::string session_token;

  std::string region;
  std::string endpoint;          // Empty for AWS's own endpoints.
  std::string addressing_style;  // "path" or "virtual". Any other value chooses automatically.
  // These three flags choose among AWS's own endpoints.
  bool fips = false;
  bool dual_stack = false;
  bool accelerate = false;
  std::string ca_bundle;  // A path, or empty.
  bool requester_pays = false;
};

}  // namespace ferry::remote
