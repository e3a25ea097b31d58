// Reading the small files beside a model's weights, such as config.json, which Python writes and people edit.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/json.h"
#include "tensorferry/archive.h"
#include "tensorferry/detail/torch_names.h"

namespace ferry {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kGenerationFile = "generation_config.json";
inline constexpr std::string_view kModulesFile = "modules.json";  // sentence-transformers' list of modules.

// The keys under which a config names its dtype.
inline constexpr std::string_view kDtypeKeys[] = {"dtype", "torch_dtype"};

// Reads a whole small file. Throws LimitError if it is over `max_header_size`, and FormatError for a Git LFS pointer.
std::string read_whole(const Source& file, const Limits& limits);

// Parses a JSON object. If a key is repeated, only its last value is kept, as in Python.
Json parse_config(std::string text, std::string_view where, const Limits& limits);
Json read_config(const Source& file, const Limits& limits);

// Wraps a function that opens a config, so that `read_config` parses the file only once for all the sources that the
// result opens. A file that has changed is parsed again.
using OpenSource = std::function<std::shared_ptr<const Source>()>;
OpenSource parsed_once(OpenSource open);

bool has_attachment(std::span<const Attachment> files, std::string_view name);
// Returns null if there is no attachment of that name.
std::shared_ptr<const Source> open_attachment(std::span<const Attachment> files, std::string_view name);
Attachment text_attachment(std::string_view name, std::string contents);
Attachment json_attachment(std::string_view name, const Json& contents);

// Typed access to a JSON object's members. A null member counts as absent, and a number or a flag may be in quotes. A
// member of the wrong type is a FormatError that names the file and the key.
class Config {
 public:
  Config(Json object, std::string where) : json_(std::move(object)), where_(std::move(where)) {}
  // Reads the attachment `name`. Returns a Config with no members if there is no such attachment.
  static Config read(std::span<const Attachment> files, std::string_view name, const Limits& limits);

  const Json& json() const { return json_; }
  const std::string& where() const { return where_; }

  const Json* find(std::string_view key) const;
  std::optional<uint32_t> count(std::string_view key) const;
  std::optional<float> real(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  // These three methods return an empty result for an absent key.
  std::string text(std::string_view key) const;
  std::span<const Json> list(std::string_view key) const;  // A value that is not an array counts as a list of one.
  Config part(std::string_view key) const;

  void set(std::string_view key, Json value) { json_.set(key, std::move(value)); }
  // Adds each member of `defaults` whose key this config lacks. A member that is null stays null.
  void add_defaults(const Json& defaults);

  [[noreturn]] void refuse(std::string_view key, std::string_view wanted) const;

 private:
  Json json_;
  std::string where_;
};

}  // namespace ferry
