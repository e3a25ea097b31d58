#include "remote/url.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace ferry::remote {
namespace {

bool is_alphanumeric(char c) { return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_past_ascii(char c) { return static_cast<uint8_t>(c) >= 0x80; }
bool is_unreserved(char c) { return is_alphanumeric(c) || std::string_view("-._~").find(c) != std::string_view::npos; }

template <class Keeps>
std::string escape_unless(std::string_view text, Keeps keeps) {
  std::string escaped;
  for (const char c : text) keeps(c) ? escaped += c : escaped += fmt::format("%{:02X}", static_cast<uint8_t>(c));
  return escaped;
}

std::string escape_unsafe(std::string_view text) {
  return escape_unless(text, [](char c) { return static_cast<uint8_t>(c) > ' ' && static_cast<uint8_t>(c) < 0x7F; });
}

// Validates "name[:port]" or "[IPv6 address][:port]", and returns it in lower case and without the default port.
std::optional<std::string> normal_host(std::string_view written, uint16_t usual_port) {
  const bool bracketed = written.starts_with('[');
  const size_t colon = std::min(written.find(':', bracketed ? written.find(']') : 0), written.size());
  const std::string_view name = written.substr(0, colon);
  if (name.empty() || (bracketed && !name.ends_with(']'))) return std::nullopt;
  const auto fits = [&](char c) { return is_unreserved(c) || (bracketed ? c == ':' : is_past_ascii(c)); };
  if (!std::ranges::all_of(bracketed ? name.substr(1, name.size() - 2) : name, fits)) return std::nullopt;
  const auto port = colon + 1 < written.size() ? parse_number<uint16_t>(written.substr(colon + 1)) : usual_port;
  if (!port) return std::nullopt;
  return lower_case(name) + (*port == usual_port ? "" : fmt::format(":{}", *port));
}

void set_path_and_query(Url& url, std::string_view text) {
  text = text.substr(0, text.find('#'));
  const size_t question = std::min(text.find('?'), text.size());
  url.path = question == 0 ? "/" : escape_unsafe(text.substr(0, question));
  url.query = escape_unsafe(text.substr(question));
}

}  // namespace

std::optional<Url> Url::parse(std::string_view text) {
  Url url;
  url.scheme = scheme_of(text);
  if (url.scheme != "http" && url.scheme != "https") return std::nullopt;
  text.remove_prefix(url.scheme.size() + 3);
  std::string_view authority = text.substr(0, text.find_first_of("/?#"));
  set_path_and_query(url, text.substr(authority.size()));
  if (const size_t at = authority.rfind('@'); at != std::string_view::npos) {
    url.user_and_password = authority.substr(0, at);
    authority.remove_prefix(at + 1);
  }
  std::optional<std::string> host = normal_host(authority, url.scheme == "http" ? 80 : 443);
  if (!host) return std::nullopt;
  url.host = std::move(*host);
  return url;
}

// Any "." and ".." stay in the path, since libcurl resolves them.
std::optional<Url> Url::follow(std::string_view location) const {
  if (!scheme_of(location).empty()) return parse(location);
  if (location.starts_with("//")) return parse(fmt::format("{}:{}", scheme, location));
  const std::string start = location.starts_with('/')   ? ""
                            : location.starts_with('?') ? path
                                                        : path.substr(0, path.rfind('/') + 1);
  Url next = *this;
  set_path_and_query(next, start + std::string(location));
  return next;
}

std::string Url::unsigned_query() const {
  constexpr std::string_view kSigning[] = {
      "x-amz-", "x-goog-", "expires=", "signature=", "policy=", "key-pair-id=", "sig=", "st=", "se=", "skt=", "ske="};
  std::string kept;
  for (const std::string_view parameter : query_parameters(query)) {
    const auto starts = [lower = lower_case(parameter)](std::string_view text) { return lower.starts_with(text); };
    if (std::ranges::none_of(kSigning, starts)) kept.append(parameter).append("&");
  }
  return kept;
}

std::vector<std::string_view> query_parameters(std::string_view query) {
  std::vector<std::string_view> parameters;
  for (size_t start = 1; start < query.size(); start += parameters.back().size() + 1)
    parameters.push_back(query.substr(start, query.find('&', start) - start));
  return parameters;
}

std::string scheme_of(std::string_view text) {
  const std::string_view scheme = text.substr(0, text.find("://"));
  const auto fits = [](char c) { return is_alphanumeric(c) || c == '+'; };
  return scheme.size() < text.size() && std::ranges::all_of(scheme, fits) ? lower_case(scheme) : "";
}

std::string escape_path(std::string_view text) {
  return escape_unless(text, [](char c) { return is_unreserved(c) || c == '/'; });
}

std::string escape(std::string_view text) { return escape_unless(text, is_unreserved); }

std::string unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte =
        text[i] == '%' && i + 2 < text.size() ? parse_number<uint8_t>(text.substr(i + 1, 2), 16) : std::nullopt;
    plain += byte ? static_cast<char>(*byte) : text[i];
    if (byte) i += 2;
  }
  return plain;
}

}  // namespace ferry::remote
