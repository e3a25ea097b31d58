#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::remote {

// An http or https URL. libcurl is given only `text()`, rebuilt from these parts, so it cannot parse another host.
struct Url {
  // Returns nullopt for an invalid URL. Spaces and non-ASCII bytes are percent-encoded, and nothing else is respelled.
  static std::optional<Url> parse(std::string_view text);
  // Resolves the value of a Location header against this URL.
  std::optional<Url> follow(std::string_view location) const;

  // Returns "https://host:port", leaving out the scheme's default port.
  std::string origin() const { return scheme + "://" + host; }
  // Returns the whole URL, without any user or password.
  std::string text() const { return origin() + path + query; }
  // Returns the query without the signature parameters of S3, Google Cloud, CloudFront and Azure, which change over
  // time.
  std::string unsigned_query() const;

  std::string scheme;
  std::string user_and_password;
  std::string host;   // In lower case, and with any port.
  std::string path;   // Starts with a slash.
  std::string query;  // Starts with a question mark, or is empty.
};

// Splits "?a=1&b" into "a=1" and "b".
std::vector<std::string_view> query_parameters(std::string_view query);

// Returns the scheme in lower case, such as "s3" for "S3://bucket", or "" if `text` has no scheme.
std::string scheme_of(std::string_view text);

// These percent-encode every byte but letters, digits and "-._~", as AWS's signatures need. `escape_path` also keeps
// "/".
std::string escape_path(std::string_view text);
std::string escape(std::string_view text);
std::string unescape(std::string_view text);

}  // namespace ferry::remote
