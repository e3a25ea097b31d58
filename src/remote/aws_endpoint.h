// Chooses a bucket's endpoint URL, by the rules of AWS's own SDKs.
#pragma once

#include <string>
#include <string_view>

#include "remote/aws_settings.h"
#include "remote/url.h"

namespace ferry::remote {

// Returns whether `text` can be one dot-separated part of a host name.
bool is_dns_label(std::string_view text);

// Returns the URL to which a key is appended. Throws UnsupportedError if the settings name no endpoint that we can use.
Url bucket_root(const std::string& bucket, const std::string& region, const AwsSettings& settings);

}  // namespace ferry::remote
