#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::remote {

// An http or https URL. libcurl gets only what `text` makes of these parts, so that it cannot see another host in it.
struct Url {
  // Empty unless it is one. Spaces and bytes past ASCII are escaped, and the rest stays as it is written.
  static std::optional<Url> parse(std::string_view text);
  // Where a Location header leads from here.
  std::optional<Url> follow(std::string_view location) const;

  // "https://host:port", with no port if it is the usual one.
  std::string origin() const { return scheme + "://" + host; }
  // With no user or password.
  std::string text() const { return origin() + path + query; }
  // Without the parameters that differ between two signatures of S3, Google Cloud, CloudFront or Azure.
  std::string unsigned_query() const;

  std::string scheme;
  std::string user_and_password;
  std::string host;   // In lower case, and with any port.
  std::string path;   // It starts with a slash.
  std::string query;  // With its question mark.
};

// Splits "?a=1&b" into "a=1" and "b".
std::vector<std::string_view> query_parameters(std::string_view query);

// "s3" for "S3://bucket". Empty if the text does not start like that.
std::string scheme_of(std::string_view text);

// Escapes all but letters, digits and "-._~", as AWS signs it; the first also keeps slashes.
std::string escape_path(std::string_view text);
std::string escape(std::string_view text);
std::string unescape(std::string_view text);

}  // namespace ferry::remote
