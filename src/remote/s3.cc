// The store for buckets of S3, and of the services that speak its protocol.
#include <algorithm>
#include <pugixml.hpp>

#include "base/fail.h"
#include "base/limits.h"
#include "remote/aws_endpoint.h"
#include "remote/aws_settings.h"
#include "remote/http_source.h"
#include "remote/locate.h"
#include "remote/remote_store.h"
#include "tensorferry/detail/frontend.h"

namespace ferry::remote {
namespace {

constexpr std::pair<std::string_view, std::string_view> kAdvice[] = {
    {"NoSuchBucket", "there is no such bucket; check its name, and AWS_ENDPOINT_URL"},
    {"NoSuchKey", "the bucket has no such key; check its name"},
    {"InvalidAccessKeyId", "the access key is unknown there; check the credentials, or set AWS_NO_SIGN_REQUEST=1"},
    {"SignatureDoesNotMatch", "the signature is wrong; check the secret key of the credentials"},
    {"ExpiredToken", "the session token has expired; renew the credentials"},
    {"InvalidToken", "the session token is not valid; renew the credentials"},
    {"RequestTimeTooSkewed", "this machine's clock is wrong; set it"},
    {"AuthorizationHeaderMalformed", "set AWS_REGION to the bucket's region"},
    {"PermanentRedirect", "set AWS_REGION to the bucket's region"},
    {"InvalidObjectState", "the object is archived; restore it first"},
};

std::string error_field(const Response& response, const char* name) {
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  return document.child("Error").child_value(name);
}

std::string advice_for_s3(const Response& response, bool has_key) {
  const std::string code = error_field(response, "Code");
  for (const auto& [known, advice] : kAdvice) {
    if (code == known) return std::string(advice);
  }
  if (response.status != 401 && response.status != 403) return "check the bucket, the key and AWS_ENDPOINT_URL";
  if (has_key)
    return "these credentials may not read it, or there is no such key; AWS_NO_SIGN_REQUEST=1 asks without them";
  return "it needs credentials, or there is no such key; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
         "AWS_PROFILE. On EC2, `aws configure export-credentials` gives those of the instance";
}

// Returns whether the bucket's policy caused this error. Any other error code means that something is wrong with the
// request, such as its signature or its token, or with the object.
bool is_denial(const Response& response) {
  const std::string code = error_field(response, "Code");
  return (response.status == 401 || response.status == 403) && (code.empty() || code == "AccessDenied");
}

class Bucket final : public RemoteStore {
 public:
  Bucket(std::string name, AwsSettings settings, const Limits& limits)
      : name_(std::move(name)), settings_(std::move(settings)), limits_(limits), route_(route_to(settings_.region)) {}

  std::string name_of(const std::string& path) const override { return fmt::format("s3://{}/{}", name_, path); }

 private:
  struct Route {
    std::string region;
    Url root;  // The bucket's URL, whose path ends in a slash.
    std::shared_ptr<const Access> access;
  };

  Route route_to(const std::string& region) const {
    Url root = bucket_root(name_, region, settings_);
    Credentials credentials{root.origin()};
    const bool has_key = !settings_.key_id.empty();
    if (has_key)
      credentials.signer = {settings_.key_id, settings_.secret, settings_.session_token, region,
                            settings_.requester_pays};
    const auto advice = [has_key](const Response& response) { return advice_for_s3(response, has_key); };
    return {region, std::move(root), std::make_shared<Access>(std::move(credentials), advice, settings_.ca_bundle)};
  }

  // Calls `use` with the Resource for `key`. If an error names another region, moves there and calls `use` once more.
  template <class Use>
  auto ask(const std::string& name, const std::string& key, const std::string& query, Use use) const {
    std::unique_lock lock(mutex_);
    Route route = route_;
    lock.unlock();
    const auto resource = [&] {
      Url url = route.root;
      url.path += escape_path(key);
      url.query = query;
      return Resource{name, std::move(url), route.access};
    };
    try {
      return use(resource());
    } catch (const HttpError& error) {
      std::string region = error.response().header("x-amz-bucket-region");
      if (region.empty()) region = error_field(error.response(), "Region");
      if (!is_dns_label(region) || region == route.region || error.status() == 404) throw;
      route = route_to(region);
    }
    lock.lock();
    route_ = route;
    lock.unlock();
    return use(resource());
  }

  std::shared_ptr<const Source> open_anew(const std::string& path, uint64_t first_request) const override {
    return ask(name_of(path), path, "",
               [&](Resource file) { return http_source(std::make_shared<Resource>(std::move(file)), first_request); });
  }

  // Without permission to list a bucket, a request for a missing key gets 403 and not 404.
  bool may_hide_absence(const Response& response) const override { return is_denial(response); }

  std::shared_ptr<const Names> list_anew(const std::string& prefix) const override {
    Names names;
    std::string next;
    try {
      next = list_page(prefix, "list-type=2", names);
    } catch (const HttpError& error) {
      if (!is_denial(error.response())) throw;
      return nullptr;  // The bucket's files may be readable even though it cannot be listed.
    }
    // A page may be empty and yet not be the last, as in a versioned bucket with many deleted keys.
    for (size_t pages = 1; !next.empty(); ++pages) {
      const std::string asked = std::move(next);
      next = list_page(prefix, asked, names);
      check_listing_ends(prefix, names, pages, next == asked);
    }
    return std::make_shared<const Names>(std::move(names));
  }

  // Adds one page to `names`. `page` holds the query parameters that select it. Returns the next page's, or "" at the
  // end.
  std::string list_page(const std::string& prefix, const std::string& page, Names& names) const {
    const std::string name = name_of(prefix);
    const std::string query = fmt::format("?delimiter=%2F&{}&prefix={}", page, escape(prefix));
    const std::string text = ask(
        name, "", query, [this](Resource listing) { return fetch(std::move(listing), limits_.max_header_size).body; });
    pugi::xml_document document;
    const bool is_whole = document.load_buffer(text.data(), text.size());
    const pugi::xml_node result = document.child("ListBucketResult");
    if (!is_whole || !result) {
      fail<RemoteError>("{}: the server's answer is not a bucket's listing, or is cut short; check AWS_ENDPOINT_URL",
                        printable(name));
    }
    std::string_view last;
    for (const auto& [element, field] : {std::pair("Contents", "Key"), {"CommonPrefixes", "Prefix"}}) {
      for (const pugi::xml_node entry : result.children(element)) {
        add_name(entry.child_value(field), prefix, names);
        last = std::max<std::string_view>(last, entry.child_value(field));
      }
    }
    if (const std::string_view token = result.child_value("NextContinuationToken"); !token.empty())
      return "list-type=2&continuation-token=" + escape(token);
    if (!result.child("IsTruncated").text().as_bool()) return {};
    // A server that has only ListObjects version 1 continues from a marker, which is a key.
    const std::string_view marker = result.child_value("NextMarker");
    if (marker.empty() && last.empty())
      fail<RemoteError>("{}: the server's listing is incomplete, and names no next page", printable(name));
    return "marker=" + escape(marker.empty() ? last : marker);
  }

  const std::string name_;
  const AwsSettings settings_;
  const Limits limits_;
  mutable std::mutex mutex_;
  mutable Route route_;
};

}  // namespace

Place locate_in_s3(std::string_view rest, const OpenOptions& options) {
  const std::string bucket(rest.substr(0, rest.find('/')));
  if (bucket.empty() || bucket.starts_with('.') || escape(bucket) != bucket) {
    fail<std::invalid_argument>("{} is not of the form s3://bucket/key; credentials go in AWS's variables or files",
                                quote(without_secrets(fmt::format("s3://{}", rest))));
  }
  // Clients and proxies would resolve a "." or ".." in the path, and so request another key.
  if (const std::string steps = fmt::format("{}/", rest);
      steps.find("/../") != steps.npos || steps.find("/./") != steps.npos)
    fail<std::invalid_argument>("s3://{}: a key with . or .. as a step is not read; give the key itself",
                                printable(rest));
  return RemoteStore::place_in(std::make_shared<Bucket>(bucket, AwsSettings::read(options), options.limits),
                               std::string(rest.substr(std::min(bucket.size() + 1, rest.size()))), options);
}

}  // namespace ferry::remote
