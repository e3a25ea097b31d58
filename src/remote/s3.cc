// Buckets of S3, and of the stores that speak its protocol.
#include <algorithm>
#include <pugixml.hpp>

#include "base/fail.h"
#include "base/limits.h"
#include "remote/aws_settings.h"
#include "remote/http_source.h"
#include "remote/locate.h"
#include "remote/remote_store.h"
#include "tensorferry/detail/frontend.h"

namespace ferry::remote {
namespace {

constexpr std::string_view kEmptySha256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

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

std::string advise(const Response& response, const AwsSettings& settings) {
  const std::string code = error_field(response, "Code");
  for (const auto& [known, advice] : kAdvice) {
    if (code == known) return std::string(advice);
  }
  if (response.status != 401 && response.status != 403) return "check the bucket, the key and AWS_ENDPOINT_URL";
  if (!settings.key_id.empty())
    return "these credentials may not read it, or there is no such key; AWS_NO_SIGN_REQUEST=1 asks without them";
  if (!settings.unfollowed.empty()) {
    return fmt::format(
        "the profile's {} is not followed; run `eval \"$(aws configure export-credentials --format env)\"`",
        settings.unfollowed);
  }
  return "it needs credentials, or there is no such key; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
         "AWS_PROFILE";
}

bool is_label(std::string_view text) {
  return !text.empty() && text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

class Bucket final : public RemoteStore {
 public:
  Bucket(std::string name, AwsSettings settings, const Limits& limits)
      : name_(std::move(name)), settings_(std::move(settings)), limits_(limits), route_(route_to(settings_.region)) {}

  std::string name_of(const std::string& path) const override { return fmt::format("s3://{}/{}", name_, path); }

 private:
  struct Route {
    std::string region;
    Url root;  // Its path ends in a slash.
    std::shared_ptr<const Access> access;
  };

  Route route_to(const std::string& region) const {
    if (escape(region) != region || region.find('.') != std::string::npos)
      fail<std::invalid_argument>("{} is not the name of a region; see AWS_REGION", quote(region));
    const std::string& custom = settings_.endpoint;
    std::optional<Url> root = Url::parse(
        custom.empty() ? fmt::format("https://s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "")
        : scheme_of(custom).empty() ? "https://" + custom
                                    : custom);
    if (!root)
      fail<std::invalid_argument>("the endpoint in AWS_ENDPOINT_URL or the profile is not an http or https URL");
    if (!root->path.ends_with('/')) root->path += '/';
    const std::string& style = settings_.addressing_style;
    if (is_label(name_) && (style == "virtual" || (custom.empty() && style != "path"))) {
      root->host = name_ + '.' + root->host;
    } else {
      root->path += name_ + '/';
    }

    Credentials credentials{root->origin()};
    if (!settings_.key_id.empty()) {
      credentials = {root->origin(),
                     {fmt::format("x-amz-content-sha256: {}", kEmptySha256)},
                     settings_.key_id,
                     settings_.secret,
                     fmt::format("aws:amz:{}:s3", region)};
      if (!settings_.session_token.empty())
        credentials.headers.push_back("x-amz-security-token: " + settings_.session_token);
      if (settings_.requester_pays) credentials.headers.emplace_back("x-amz-request-payer: requester");
    }
    const auto advice = [settings = settings_](const Response& response) { return advise(response, settings); };
    return {region, std::move(*root), std::make_shared<Access>(std::move(credentials), advice, "AWS_CA_BUNDLE")};
  }

  // Once more in the bucket's own region, if a refusal names another. `query` is sorted, as it is signed.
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
    } catch (const Refusal& refusal) {
      std::string region = refusal.response().header("x-amz-bucket-region");
      if (region.empty()) region = error_field(refusal.response(), "Region");
      if (!is_label(region) || region == route.region || refusal.status() == 404) throw;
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

  std::shared_ptr<const Names> list_anew(const std::string& prefix) const override {
    Names names;
    try {
      for (std::string token = list_page(prefix, "", names); !token.empty();) token = list_page(prefix, token, names);
    } catch (const Refusal& refusal) {
      if (refusal.status() != 403) throw;
      return nullptr;  // Its files may be readable all the same.
    }
    return std::make_shared<const Names>(std::move(names));
  }

  // Returns the token of the next page, if there is one.
  std::string list_page(const std::string& prefix, const std::string& token, Names& names) const {
    constexpr size_t kMostNames = 100'000;
    const std::string name = name_of(prefix);
    const std::string query =
        fmt::format("?{}delimiter=%2F&list-type=2&prefix={}",
                    token.empty() ? "" : "continuation-token=" + escape(token) + '&', escape(prefix));
    const std::string text =
        ask(name, "", query, [this](Resource page) { return fetch_text(std::move(page), limits_.max_header_size); });
    pugi::xml_document document;
    document.load_buffer(text.data(), text.size());
    const pugi::xml_node result = document.child("ListBucketResult");
    if (!result)
      fail<RemoteError>("{}: the server's answer is not a bucket's listing; check AWS_ENDPOINT_URL", printable(name));
    const size_t before = names.size();
    for (const pugi::xml_node entry : result.children("Contents")) add_name(entry.child_value("Key"), prefix, names);
    for (const pugi::xml_node entry : result.children("CommonPrefixes"))
      add_name(entry.child_value("Prefix"), prefix, names);
    std::string next = result.child_value("NextContinuationToken");
    if (names.size() > kMostNames || (!next.empty() && !token.empty() && names.size() == before))
      fail<LimitError>("{}: the listing does not end within {} names; give the weights' file", printable(name),
                       with_commas(kMostNames));
    return next;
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
  // Clients and proxies would resolve such a step, and so ask for another key.
  if (const std::string steps = fmt::format("{}/", rest);
      steps.find("/../") != steps.npos || steps.find("/./") != steps.npos)
    fail<std::invalid_argument>("s3://{}: a key with . or .. as a step is not read; give the key itself",
                                printable(rest));
  return RemoteStore::place_in(std::make_shared<Bucket>(bucket, AwsSettings::read(options), options.limits),
                               std::string(rest.substr(std::min(bucket.size() + 1, rest.size()))), options);
}

}  // namespace ferry::remote
