#include "io/config_file.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"
#include "base/limits.h"
#include "io/sources.h"

namespace ferry {
namespace {

void keep_last_of_each_key(Json& value) {
  for (Json& item : value.items) keep_last_of_each_key(item);
  if (value.kind != Json::Kind::kObject) return;
  std::unordered_map<std::string, size_t> places;
  std::vector<Json> members;
  for (Json& member : value.items) {
    const size_t place = places.emplace(member.key, members.size()).first->second;
    members.resize(places.size());
    members[place] = std::move(member);
  }
  value.items = std::move(members);
}

struct ParsedConfig {
  std::mutex mutex;
  std::string version;  // The version of the file that `json` was parsed from.
  Json json;
};

struct CachingSource final : Source {
  std::string name() const override { return file->name(); }
  uint64_t size() const override { return file->size(); }
  void read(uint64_t offset, std::span<std::byte> out) const override { file->read(offset, out); }
  std::string version() const override { return file->version(); }

  std::shared_ptr<const Source> file;
  std::shared_ptr<ParsedConfig> parsed;
};

}  // namespace

Json parse_config(std::string text, std::string_view where, const Limits& limits) {
  Json root = parse_json_file(std::move(text), where, limits);
  if (root.kind != Json::Kind::kObject) fail<FormatError>("{}: the JSON is not an object", printable(where));
  keep_last_of_each_key(root);
  return root;
}

std::string read_whole(const Source& file, const Limits& limits) {
  check_header_size(limits, file.name(), file.size());
  std::string contents = read_string(file, 0, file.size());
  refuse_lfs_pointer(file, contents);
  return contents;
}

Json read_config(const Source& file, const Limits& limits) {
  const auto* caching = dynamic_cast<const CachingSource*>(&file);
  if (caching == nullptr || file.version().empty()) return parse_config(read_whole(file, limits), file.name(), limits);
  check_header_size(limits, file.name(), file.size());
  ParsedConfig& parsed = *caching->parsed;
  const std::lock_guard lock(parsed.mutex);
  if (parsed.version != file.version()) parsed.json = read_config(*caching->file, limits);
  parsed.version = file.version();
  return parsed.json;
}

OpenSource parsed_once(OpenSource open) {
  return [open = std::move(open), parsed = std::make_shared<ParsedConfig>()] {
    auto source = std::make_shared<CachingSource>();
    source->file = open();
    source->parsed = parsed;
    return source;
  };
}

bool has_attachment(std::span<const Attachment> files, std::string_view name) {
  return std::ranges::count(files, name, &Attachment::name) != 0;
}

std::shared_ptr<const Source> open_attachment(std::span<const Attachment> files, std::string_view name) {
  const auto found = std::ranges::find(files, name, &Attachment::name);
  return found == files.end() ? nullptr : found->open();
}

Attachment text_attachment(std::string_view name, std::string contents) {
  const auto text = std::make_shared<const std::string>(std::move(contents));
  return {std::string(name), [text] { return memory_source(std::as_bytes(std::span(*text)), text); }};
}

Attachment json_attachment(std::string_view name, const Json& contents) {
  return text_attachment(name, contents.dump_indented() + '\n');
}

Config Config::read(std::span<const Attachment> files, std::string_view name, const Limits& limits) {
  const std::shared_ptr<const Source> file = open_attachment(files, name);
  return file ? Config(read_config(*file, limits), file->name()) : Config(json_object(), std::string(name));
}

const Json* Config::find(std::string_view key) const {
  const Json* value = json_.find(key);
  return value == nullptr || value->kind == Json::Kind::kNull ? nullptr : value;
}

std::optional<uint32_t> Config::count(std::string_view key) const {
  if (find(key) == nullptr) return std::nullopt;
  const int64_t number = integer_of(find(key)).value_or(-1);
  if (number < 0 || number > std::numeric_limits<int32_t>::max()) refuse(key, "a whole number from 0 to 2^31 - 1");
  return static_cast<uint32_t>(number);
}

std::optional<float> Config::real(std::string_view key) const {
  if (find(key) == nullptr) return std::nullopt;
  const std::optional<double> number = parse_number<double>(text_of(find(key)));
  if (!number || !(std::abs(*number) <= std::numeric_limits<float>::max())) refuse(key, "a finite number");
  return static_cast<float>(*number);
}

std::optional<bool> Config::flag(std::string_view key) const {
  if (find(key) != nullptr && !flag_of(find(key))) refuse(key, "true or false");
  return flag_of(find(key));
}

std::string Config::text(std::string_view key) const {
  if (find(key) == nullptr) return "";
  if (find(key)->kind != Json::Kind::kString) refuse(key, "a string");
  return find(key)->text;
}

std::span<const Json> Config::list(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  return value->kind == Json::Kind::kArray ? std::span(value->items) : std::span(value, 1);
}

Config Config::part(std::string_view key) const {
  if (find(key) == nullptr) return {json_object(), where_};
  if (find(key)->kind != Json::Kind::kObject) refuse(key, "an object");
  return {*find(key), where_};
}

void Config::add_defaults(const Json& defaults) {
  std::unordered_set<std::string> keys;
  for (const Json& member : json_.items) keys.insert(member.key);
  for (const Json& member : defaults.items) {
    if (!keys.contains(member.key)) json_.items.push_back(member);
  }
}

void Config::refuse(std::string_view key, std::string_view wanted) const {
  const Json* value = json_.find(key);
  fail<FormatError>("{}: {} is {}, and must be {}", printable(where_), quote(key),
                    value == nullptr ? "missing" : printable(first_code_points(value->dump(), 80)), wanted);
}

}  // namespace ferry
