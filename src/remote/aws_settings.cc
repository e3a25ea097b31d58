#include "remote/aws_settings.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "base/fail.h"
#include "base/json.h"
#include "io/config_file.h"
#include "io/place.h"
#include "remote/environment.h"

namespace ferry::remote {
namespace {

// An indented key under one with no value is "outer.inner".
using Section = std::map<std::string, std::string>;
using Sections = std::map<std::string, Section>;

std::string_view unquoted(std::string_view text) {
  const bool quoted = text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

std::string_view without_comment(std::string_view line) {
  for (size_t at = line.find_first_of("#;"); at != std::string_view::npos; at = line.find_first_of("#;", at + 1)) {
    if (at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t') return line.substr(0, at);
  }
  return line;
}

// "[profile  'a b']" is "profile a b".
std::string section_name(std::string_view line) {
  const std::string_view name = trimmed(line.substr(1, line.find(']') - 1));
  const size_t space = name.find_first_of(" \t");
  if (space == std::string_view::npos) return std::string(name);
  return fmt::format("{} {}", name.substr(0, space), unquoted(trimmed(name.substr(space))));
}

Sections read_ini(const std::string& path, const Limits& limits) {
  Sections sections;
  if (!Place(path).is_file() || path == "/dev/null") return sections;
  std::string text = text_file_as_utf8(read_whole(*file_source(path), limits));
  std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  Section* section = &sections[""];
  std::string outer;
  size_t outer_indent = 0;
  for (std::string whole; std::getline(lines, whole);) {
    const std::string_view line = trimmed(without_comment(whole));
    const size_t equals = line.find_first_of("=:");
    if (line.starts_with('[')) {
      section = &sections[section_name(line)];
      outer.clear();
    } else if (equals != std::string_view::npos) {
      const std::string key = lower_case(trimmed(line.substr(0, equals)));
      const std::string_view value = unquoted(trimmed(line.substr(equals + 1)));
      const size_t indent = whole.find_first_not_of(" \t");
      if (indent <= outer_indent) outer.clear();
      (*section)[outer + key] = value;
      if (value.empty() && outer.empty()) {
        outer = key + '.';
        outer_indent = indent;
      }
    }
  }
  return sections;
}

// That of the credentials file, and under it that of the config file. The second is its section of services.
std::pair<Section, Section> read_profile(const std::string& chosen, const Limits& limits) {
  const std::string name = chosen.empty() ? "default" : chosen;
  const std::string credentials_path = path_variable({"AWS_SHARED_CREDENTIALS_FILE"}, "~/.aws/credentials");
  const std::string config_path = path_variable({"AWS_CONFIG_FILE"}, "~/.aws/config");
  Sections credentials = read_ini(credentials_path, limits);
  Sections config = read_ini(config_path, limits);
  if (name != "default" && !credentials.contains(name) && !config.contains("profile " + name)) {
    fail<Error>("AWS_PROFILE names the profile {}, which is in neither {} nor {}", quote(name),
                printable(credentials_path), printable(config_path));
  }
  Section profile = std::move(credentials[name]);
  profile.merge(config["profile " + name]);
  if (name == "default") profile.merge(config[name]);
  Section services = config["services " + profile["services"]];
  return {std::move(profile), std::move(services)};
}

void find_key(Section& profile, AwsSettings& settings) {
  settings.key_id = first_variable({"AWS_ACCESS_KEY_ID"});
  settings.secret = first_variable({"AWS_SECRET_ACCESS_KEY"});
  settings.session_token = first_variable({"AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"});
  std::string_view names = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
  if (settings.key_id.empty() && settings.secret.empty()) {
    settings.key_id = profile["aws_access_key_id"];
    settings.secret = profile["aws_secret_access_key"];
    settings.session_token =
        profile[profile.contains("aws_session_token") ? "aws_session_token" : "aws_security_token"];
    names = "the AWS profile's aws_access_key_id and aws_secret_access_key";
  }
  if (settings.key_id.empty() != settings.secret.empty())
    fail<Error>("only one of {} is set; set both, or neither", names);
  header_safe(settings.key_id, "the AWS access key");
  header_safe(settings.session_token, "the AWS session token");
  for (const char* way : {"sso_session", "sso_start_url", "role_arn", "credential_process", "login_session"}) {
    if (settings.key_id.empty() && profile.contains(way)) settings.unfollowed = way;
  }
}

}  // namespace

AwsSettings AwsSettings::read(const OpenOptions& options) {
  auto [profile, services] = read_profile(first_variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}), options.limits);
  AwsSettings settings;
  if (!is_on({"AWS_NO_SIGN_REQUEST"})) find_key(profile, settings);
  const auto first_of = [](std::initializer_list<std::string> values) {
    const auto* found = std::ranges::find_if_not(values, &std::string::empty);
    return found == values.end() ? "" : *found;
  };
  settings.region = first_of({first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}), profile["region"], "us-east-1"});
  settings.endpoint = first_of({first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
                                services["s3.endpoint_url"], profile["endpoint_url"], profile["s3.endpoint_url"]});
  settings.addressing_style = profile["s3.addressing_style"];
  settings.requester_pays = lower_case(first_variable({"AWS_REQUEST_PAYER"})) == "requester";
  return settings;
}

}  // namespace ferry::remote
