#include "transform/credentials.h"

#include <algorithm>
#include <locale>

#include "base/names.h"
#include "base/text.h"
#include "tensor/value.h"

namespace ferry {
namespace {

bool is_alphanumeric(char c) { return std::isalnum(c, std::locale::classic()); }

// Hugging Face's access tokens are "hf_" and 34 letters.
bool has_hub_token(std::string_view text) {
  constexpr size_t kLetters = 34;
  for (size_t at = text.find("hf_"); at != std::string_view::npos; at = text.find("hf_", at + 1)) {
    const std::string_view rest = text.substr(at + 3, kLetters);
    if (rest.size() == kLetters && std::ranges::all_of(rest, is_alphanumeric)) return true;
  }
  return false;
}

// Whether the text has an unbroken run of 16 or more letters and digits, with a digit among them, as words do not.
bool looks_generated(std::string_view text) {
  size_t length = 0;
  bool has_digit = false;
  for (const char c : text) {
    length = is_alphanumeric(c) ? length + 1 : 0;
    has_digit = length != 0 && (has_digit || is_digit(c));
    if (length >= 16 && has_digit) return true;
  }
  return false;
}

// Whether the text has a URL with a password or a token before its host.
bool has_url_with_login(std::string_view text) {
  for (size_t at = text.find("://"); at != std::string_view::npos; at = text.find("://", at + 1)) {
    const std::string_view authority = text.substr(at + 3, text.find_first_of("/ ", at + 3) - (at + 3));
    const std::string_view login = authority.substr(0, authority.find('@'));
    if (login != authority && (login.find(':') != std::string_view::npos || looks_generated(login))) return true;
  }
  return false;
}

// Whether the text has a signed URL, or a command line with a flag that takes a secret.
bool has_secret_parameter(std::string_view text) {
  constexpr std::string_view kParameters[] = {
      "signature=", "&sig=",     "?token=",   "&token=",    "access_token=", "--password",
      "--secret",   "--api-key", "--api_key", "--hf-token", "--hf_token",    "--hub_token"};
  const std::string lower = lower_case(text);
  return std::ranges::any_of(kParameters, [&](std::string_view name) { return lower.find(name) != std::string::npos; });
}

}  // namespace

// A key that matches kKeys counts whatever its text is. Another key that ends in "token" or "key" may be a tokenizer's
// "eos_token" or a data set's "label_key", so it counts only if its value looks randomly generated. A value that holds
// a Hugging Face token or a URL with a password counts under any key.
bool is_credential(std::string_view key, const Value& value) {
  constexpr std::string_view kKeys[] = {"token",         "*.token",      "*hub_token",     "*hf_token",  "*auth_token",
                                        "*access_token", "*api_token",   "*session_token", "*wandb*key", "*api_key*",
                                        "*apikey*",      "*access_key*", "*private_key*",  "*password*", "*passwd*",
                                        "*secret*",      "*credential*", "*webhook*"};
  if (value.get_if<std::string>() == nullptr && value.get_if<std::vector<std::string>>() == nullptr) return false;
  const std::string name = lower_case(key);
  const std::string text = as_text(value);
  return has_hub_token(text) || has_url_with_login(text) || has_secret_parameter(text) ||
         ((name.ends_with("token") || name.ends_with("key")) && looks_generated(text)) ||
         std::ranges::any_of(kKeys, [&](std::string_view pattern) { return glob_matches(pattern, name); });
}

}  // namespace ferry
