// The small files that travel with a model, which Python wrote and people edit.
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

// The keys under which a config names its dtype.
inline constexpr std::string_view kDtypeKeys[] = {"dtype", "torch_dtype"};

// Throws LimitError for one of over `max_header_size`, and FormatError for a Git LFS pointer.
std::string read_whole(const Source& file, const Limits& limits);

// A JSON object. Of a repeated key, only the last is kept, as in Python.
Json parse_config(std::string text, std::string_view where, const Limits& limits);
Json read_config(const Source& file, const Limits& limits);

bool has_attachment(std::span<const Attachment> files, std::string_view name);
// Null if there is none of that name.
std::shared_ptr<const Source> open_attachment(std::span<const Attachment> files, std::string_view name);
Attachment text_attachment(std::string_view name, std::string contents);
Attachment json_attachment(std::string_view name, const Json& contents);

// An object's members by type. Null counts as absent, and a number or a flag may be in quotes. Any other value is a
// FormatError that names the file and the key.
class Config {
 public:
  Config(Json object, std::string where) : json_(std::move(object)), where_(std::move(where)) {}
  // With no members if there is no such file.
  static Config read(std::span<const Attachment> files, std::string_view name, const Limits& limits);

  const Json& json() const { return json_; }
  const std::string& where() const { return where_; }

  const Json* find(std::string_view key) const;
  std::optional<uint32_t> count(std::string_view key) const;
  std::optional<float> real(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  // These three are empty for an absent key.
  std::string text(std::string_view key) const;
  std::span<const Json> list(std::string_view key) const;  // A lone value is a list of one.
  Config part(std::string_view key) const;

  // Adds the members that it lacks. One that is null stays so.
  void add_defaults(const Json& defaults);

  [[noreturn]] void refuse(std::string_view key, std::string_view wanted) const;

 private:
  Json json_;
  std::string where_;
};

}  // namespace ferry
