#include "remote/locate.h"

#include "base/fail.h"
#include "base/workers.h"
#include "io/paths.h"
#include "remote/url.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {
namespace {

constexpr std::string_view kOllama = "ollama:";

// A URL that was pasted may start with a space.
std::string_view unindented(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

bool is_ours(std::string_view scheme) {
  return scheme == "http" || scheme == "https" || scheme == "hf" || scheme == "s3";
}

// Repairs "https:/host/file", which is what pathlib makes of a URL. Returns "" for any other text.
std::string with_slash_restored(std::string_view given) {
  std::string text = portable_path(given);
  const size_t colon = text.find(":/");
  if (colon == text.npos || !is_ours(lower_case(text.substr(0, colon))) || text.substr(colon).starts_with("://"))
    return {};
  return text.insert(colon + 1, "/");
}

}  // namespace

// An existing local file wins over a URL of the same spelling, except for http, https, hf and s3 URLs.
bool is_url(std::string_view path) {
  if (root_length(path) != 0) return false;  // "C://models" is a path on Windows.
  const std::string scheme = remote::scheme_of(unindented(path));
  if (is_ours(scheme)) return true;
  if (!with_slash_restored(path).empty()) return !path_exists(std::string(path.substr(0, path.find('/'))));
  return (!scheme.empty() || path.starts_with(kOllama)) && !path_exists(std::string(path));
}

std::string without_secrets(std::string_view path) {
  const std::string restored = with_slash_restored(path);
  if (!restored.empty() && is_url(path)) path = restored;
  const std::string scheme = remote::scheme_of(unindented(path));
  if (scheme.empty() || !is_url(path)) return std::string(path);
  path = unindented(path);
  std::string_view rest = path.substr(scheme.size() + 3);
  if (scheme == "hf" && rest.substr(0, rest.find('@')).find(':') == std::string_view::npos)
    return std::string(path.substr(0, path.find('?')));
  // A password with an unescaped slash makes the URL invalid. Everything up to the last "@" is then removed.
  const bool is_sound = remote::Url::parse(fmt::format("http://{}", rest)).has_value();
  const size_t at = rest.substr(0, is_sound ? rest.find_first_of("/?#") : rest.size()).rfind('@');
  rest.remove_prefix(at + 1);
  return fmt::format("{}://{}", scheme, rest.substr(0, scheme == "s3" ? rest.size() : rest.find_first_of("?#")));
}

std::shared_ptr<const Source> open_source(const std::string& path, const OpenOptions& options) {
  const PollScope scope(options.poll);
  return remote::locate(path, options).open();
}

Place remote::locate(const std::string& location, const OpenOptions& options) {
  if (location.find('\0') != std::string::npos) check_path(without_secrets(location) + '\0');
  if (!is_url(location)) return Place(location);
  if (!with_slash_restored(location).empty()) {
    fail<std::invalid_argument>("the URL {} has lost a slash, as it does in a pathlib.Path; give it as text",
                                quote(without_secrets(location)));
  }
  const std::string_view url = unindented(location);
  const std::string scheme = scheme_of(url);
  const std::string_view rest = url.substr(scheme.empty() ? kOllama.size() : scheme.size() + 3);
  if (scheme == "http" || scheme == "https") return locate_on_web(location, options);
  if (scheme == "hf") return locate_on_hub(rest, options);
  if (scheme == "s3") return locate_in_s3(rest, options);
  if (scheme.empty() || scheme == "ollama") return locate_in_ollama(rest, options);
  if (scheme == "file" && rest.starts_with('/')) {
    check_path(unescape(rest));
    return Place(unescape(rest));
  }
  fail<UnsupportedError>("{}: only http, https, hf and s3 URLs are read; give the file's https URL, or download it",
                         printable(without_secrets(location)));
}

}  // namespace ferry
