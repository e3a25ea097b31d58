#include "remote/aws_settings.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "base/fail.h"
#include "base/names.h"
#include "remote/environment.h"

namespace ferry::remote {
namespace {

// One section of an INI file. An indented key below a key with no value is stored as "outer.inner".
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

// Returns a section header's name in a normal form: "[profile  'a b']" gives "profile a b".
std::string section_name(std::string_view line) {
  const std::string_view name = trimmed(line.substr(1, line.find(']') - 1));
  const size_t space = name.find_first_of(" \t");
  if (space == std::string_view::npos) return std::string(name);
  return fmt::format("{} {}", name.substr(0, space), unquoted(trimmed(name.substr(space))));
}

Sections read_ini(const std::string& path, const Limits& limits) {
  Sections sections;
  // botocore strips a no-break space, which comes with text pasted from a web page.
  std::string text = replace_all(read_settings_file(path, limits), "\u00A0", " ");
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

std::string value_in(const Section& section, const std::string& key) {
  const auto found = section.find(key);
  return found == section.end() ? "" : found->second;
}

std::string first_of(std::initializer_list<std::string> values) {
  const auto* found = std::ranges::find_if_not(values, &std::string::empty);
  return found == values.end() ? "" : *found;
}

// The AWS profile that the environment chooses, from both of AWS's files.
struct Profile {
  explicit Profile(const Limits& limits)
      : name(first_of({first_variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}), "default"})) {
    const std::string credentials_path = path_variable({"AWS_SHARED_CREDENTIALS_FILE"}, "~/.aws/credentials");
    const std::string config_path = path_variable({"AWS_CONFIG_FILE"}, "~/.aws/config");
    Sections credentials_file = read_ini(credentials_path, limits);
    config_file = read_ini(config_path, limits);
    if (name != "default" && !credentials_file.contains(name) && !config_file.contains("profile " + name)) {
      fail<Error>("AWS_PROFILE names the profile {}, which is in neither {} nor {}", quote(name),
                  printable(credentials_path), printable(config_path));
    }
    credentials = std::move(credentials_file[name]);
    config = std::move(config_file["profile " + name]);
    if (name == "default") config.merge(config_file[name]);
  }

  std::string operator[](const std::string& key) const {
    return first_of({value_in(credentials, key), value_in(config, key)});
  }

  // Reads a boolean setting. The environment variable wins over the profile's key, even if it turns the setting off.
  bool flag(const char* variable, const std::string& key) const {
    return means_yes(first_of({first_variable({variable}), (*this)[key]}));
  }

  std::string name;
  Section credentials;  // The profile's section of the credentials file.
  Section config;       // The profile's section of the config file.
  Sections config_file;
};

// Stores an access key in `settings`, and returns false if there is none. `names` names `id` and `secret` for errors.
bool take_key(std::string id, std::string secret, std::string_view token, std::string_view names,
              AwsSettings& settings) {
  if (id.empty() != secret.empty()) fail<Error>("only one of {} is set; set both, or neither", names);
  if (id.empty()) return false;
  header_safe(id, "the AWS access key");
  settings.key_id = std::move(id);
  settings.secret = std::move(secret);
  settings.session_token = header_safe(token, "the AWS session token");
  return true;
}

bool take_key(const Section& section, std::string_view file, AwsSettings& settings) {
  return take_key(value_in(section, "aws_access_key_id"), value_in(section, "aws_secret_access_key"),
                  first_of({value_in(section, "aws_session_token"), value_in(section, "aws_security_token")}),
                  fmt::format("aws_access_key_id and aws_secret_access_key in {}", file), settings);
}

[[noreturn]] void fail_as_unfollowed(std::string_view setting) {
  fail<UnsupportedError>(
      "AWS credentials from {} are not supported; first run `eval \"$(aws configure export-credentials --format "
      "env)\"`, or set AWS_NO_SIGN_REQUEST=1 for a public bucket",
      setting);
}

// Follows botocore's chain of credential providers. An unsupported provider is refused, since skipping it would send
// requests under another identity, or anonymously.
void find_key(const Profile& profile, const Limits& limits, AwsSettings& settings) {
  const auto refuse_keys = [&](std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (!profile[key].empty()) fail_as_unfollowed(fmt::format("{} in the profile {}", key, quote(profile.name)));
    }
  };
  const auto refuse_variables = [](std::initializer_list<const char*> variables) {
    for (const char* variable : variables) {
      if (!first_variable({variable}).empty()) fail_as_unfollowed(variable);
    }
  };
  if (take_key(first_variable({"AWS_ACCESS_KEY_ID"}), first_variable({"AWS_SECRET_ACCESS_KEY"}),
               first_variable({"AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"}),
               "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", settings)) {
    return;
  }
  refuse_keys({"web_identity_token_file", "role_arn", "sso_role_name", "sso_account_id"});
  refuse_variables({"AWS_WEB_IDENTITY_TOKEN_FILE"});
  if (take_key(profile.credentials, "AWS's credentials file", settings)) return;
  refuse_keys({"login_session", "credential_process"});
  if (take_key(profile.config, "AWS's config file", settings)) return;
  refuse_variables({"AWS_CREDENTIAL_FILE"});
  for (const char* usual : {"/etc/boto.cfg", "~/.boto"}) {
    const std::string path = path_variable({"BOTO_CONFIG"}, usual);
    if (take_key(read_ini(path, limits)["Credentials"], printable(path), settings)) return;
  }
  refuse_keys({"sso_session", "sso_start_url", "credential_source", "source_profile"});
  refuse_variables({"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"});
}

std::string configured_endpoint(const Profile& profile) {
  if (profile.flag("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls")) return {};
  if (std::string endpoint = first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}); !endpoint.empty())
    return endpoint;
  std::string of_service;
  if (const std::string name = profile["services"]; !name.empty()) {
    const auto services = profile.config_file.find("services " + name);
    if (services == profile.config_file.end()) {
      fail<Error>("the AWS profile {} names the services {}, but the config file has no such section",
                  quote(profile.name), quote(name));
    }
    of_service = value_in(services->second, "s3.endpoint_url");
  }
  return first_of({of_service, profile["endpoint_url"], profile["s3.endpoint_url"]});
}

}  // namespace

AwsSettings AwsSettings::read(const OpenOptions& options) {
  const Profile profile(options.limits);
  AwsSettings settings;
  if (!is_on({"AWS_NO_SIGN_REQUEST"})) find_key(profile, options.limits, settings);

  const std::string region = first_of({first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}), profile["region"]});
  // An older way to ask for FIPS is a region such as "fips-us-gov-west-1".
  const std::string plain_region = replace_all(replace_all(region, "fips-", ""), "-fips", "");
  settings.region = region.empty() || region == "aws-global" ? "us-east-1" : plain_region;
  settings.endpoint = configured_endpoint(profile);
  settings.addressing_style = profile["s3.addressing_style"];
  settings.fips = plain_region != region || profile.flag("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint");
  settings.dual_stack = means_yes(profile["s3.use_dualstack_endpoint"]) ||
                        profile.flag("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint");
  settings.accelerate = means_yes(profile["s3.use_accelerate_endpoint"]);
  settings.ca_bundle = path_variable({"AWS_CA_BUNDLE"}, profile["ca_bundle"]);
  settings.requester_pays = lower_case(first_variable({"AWS_REQUEST_PAYER"})) == "requester";
  return settings;
}

}  // namespace ferry::remote
