// The request is put in a canonical form and hashed. That hash, the time and the scope (day, region and service) are
// then signed with a key that a chain of HMACs derives from the secret and the scope.
#include "remote/aws_signature.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <map>

#include "base/bytes.h"
#include "codecs/sha256.h"

namespace ferry::remote {
namespace {

constexpr std::string_view kAlgorithm = "AWS4-HMAC-SHA256";

std::string hash_of(std::string_view text) {
  Sha256 hash;
  hash.add(bytes_of(text));
  return hash.finish();
}

// Returns the parameters sorted, each escaped in the one way that AWS allows.
std::string canonical_query(std::string_view query) {
  std::vector<std::pair<std::string, std::string>> parameters;
  for (const std::string_view parameter : query_parameters(query)) {
    const std::string_view name = parameter.substr(0, parameter.find('='));
    const std::string_view value = parameter.substr(std::min(name.size() + 1, parameter.size()));
    if (!parameter.empty()) parameters.emplace_back(escape(unescape(name)), escape(unescape(value)));
  }
  std::ranges::sort(parameters);
  std::string text;
  for (const auto& [name, value] : parameters) text += fmt::format("{}{}={}", text.empty() ? "" : "&", name, value);
  return text;
}

}  // namespace

std::vector<std::string> AwsSigner::headers_for(const Url& url, std::time_t now) const {
  const std::string time = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(now));
  const std::string day = time.substr(0, time.find('T'));
  const std::string body_hash = hash_of("");
  std::map<std::string_view, std::string> headers = {
      {"host", url.host}, {"x-amz-content-sha256", body_hash}, {"x-amz-date", time}};
  if (requester_pays) headers["x-amz-request-payer"] = "requester";
  if (!session_token.empty()) headers["x-amz-security-token"] = session_token;

  std::vector<std::string> lines;
  std::string canonical_headers;
  std::string names;
  for (const auto& [name, value] : headers) {
    canonical_headers += fmt::format("{}:{}\n", name, value);
    names += fmt::format("{}{}", names.empty() ? "" : ";", name);
    lines.push_back(fmt::format("{}: {}", name, value));
  }
  const std::string request = fmt::format("GET\n{}\n{}\n{}\n{}\n{}", escape_path(unescape(url.path)),
                                          canonical_query(url.query), canonical_headers, names, body_hash);

  Sha256Digest key = hmac_sha256(bytes_of("AWS4" + secret), day);
  for (const std::string_view part : {region.c_str(), "s3", "aws4_request"}) key = hmac_sha256(key, part);
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const Sha256Digest signature =
      hmac_sha256(key, fmt::format("{}\n{}\n{}\n{}", kAlgorithm, time, scope, hash_of(request)));
  lines.push_back(fmt::format("Authorization: {} Credential={}/{}, SignedHeaders={}, Signature={}", kAlgorithm, key_id,
                              scope, names, hexadecimal(signature)));
  return lines;
}

}  // namespace ferry::remote
