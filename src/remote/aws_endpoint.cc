#include "remote/aws_endpoint.h"

#include "base/fail.h"

namespace ferry::remote {
namespace {

// The region prefixes and domains of AWS's other partitions, from botocore's partitions.json.
constexpr std::pair<std::string_view, std::string_view> kPartitions[] = {
    {"cn-", "amazonaws.com.cn"},   {"eusc-", "amazonaws.eu"},      {"us-iso-", "c2s.ic.gov"},
    {"us-isob-", "sc2s.sgov.gov"}, {"eu-isoe-", "cloud.adc-e.uk"}, {"us-isof-", "csp.hci.ic.gov"},
};

// Buckets with these endings have their own endpoints and signing rules, which are not supported.
constexpr std::pair<std::string_view, std::string_view> kSpecialBuckets[] = {
    {"--x-s3", "a directory bucket"},
    {"--xa-s3", "an access point of a directory bucket"},
    {"--op-s3", "an access point on Outposts"},
    {".mrap", "a multi-region access point"},
};

std::string_view domain_of(std::string_view region) {
  for (const auto& [start, domain] : kPartitions) {
    if (region.starts_with(start)) return domain;
  }
  return "amazonaws.com";
}

std::string endpoint_of_aws(const std::string& bucket, const std::string& region, const AwsSettings& settings) {
  for (const auto& [ending, kind] : kSpecialBuckets) {
    if (bucket.ends_with(ending))
      fail<UnsupportedError>("s3://{} is {}, which is not read; give a presigned https URL", bucket, kind);
  }
  if (settings.fips && region.starts_with("cn-"))
    fail<UnsupportedError>("the region {} has no FIPS endpoint; unset AWS_USE_FIPS_ENDPOINT or use_fips_endpoint",
                           region);
  const std::string_view stack = settings.dual_stack ? ".dualstack" : "";
  if (settings.accelerate) return fmt::format("https://s3-accelerate{}.{}", stack, domain_of(region));
  return fmt::format("https://s3{}{}.{}.{}", settings.fips ? "-fips" : "", stack, region, domain_of(region));
}

}  // namespace

bool is_dns_label(std::string_view text) {
  return !text.empty() && text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

Url bucket_root(const std::string& bucket, const std::string& region, const AwsSettings& settings) {
  if (escape(region) != region || region.find('.') != std::string::npos)
    fail<std::invalid_argument>("{} is not the name of a region; see AWS_REGION", quote(region));
  const std::string& custom = settings.endpoint;
  if (settings.accelerate && (!custom.empty() || settings.fips || !is_dns_label(bucket))) {
    fail<UnsupportedError>(
        "the AWS profile's use_accelerate_endpoint does not go with another endpoint, with FIPS, or with a bucket "
        "whose name has dots; turn it off");
  }
  std::optional<Url> root = Url::parse(custom.empty()              ? endpoint_of_aws(bucket, region, settings)
                                       : scheme_of(custom).empty() ? "https://" + custom
                                                                   : custom);
  if (!root) fail<std::invalid_argument>("the endpoint in AWS_ENDPOINT_URL or the profile is not an http or https URL");
  if (!root->path.ends_with('/')) root->path += '/';
  const std::string& style = settings.addressing_style;
  if (is_dns_label(bucket) && (style == "virtual" || settings.accelerate || (custom.empty() && style != "path"))) {
    root->host = bucket + '.' + root->host;
  } else {
    root->path += bucket + '/';
  }
  return std::move(*root);
}

}  // namespace ferry::remote
