#include "models/usage.h"

#include "base/fail.h"

namespace ferry::models::usage {
namespace {

enum class Type : uint8_t {
  kCount,
  kFlag,
  kText,
  kTexts,  // An object of strings. GGUF holds its JSON.
};

struct Setting {  // NOLINT(clang-analyzer-optin.performance.Padding): the table reads best in this order.
  Part part;
  std::string_view name;
  Type type;
};

constexpr Setting kSettings[] = {
    {Part::kTransformer, "max_seq_length", Type::kCount},
    {Part::kTransformer, "do_lower_case", Type::kFlag},
    {Part::kTransformer, "query_length", Type::kCount},
    {Part::kTransformer, "document_length", Type::kCount},
    {Part::kModel, "prompts", Type::kTexts},
    {Part::kModel, "default_prompt_name", Type::kText},
    {Part::kModel, "similarity_fn_name", Type::kText},
    {Part::kModel, "truncate_dim", Type::kCount},
    {Part::kModel, "activation_fn", Type::kText},
    {Part::kLogitScore, "true_token_id", Type::kCount},
    {Part::kLogitScore, "false_token_id", Type::kCount},
};

Json texts_of(const Config& object) {
  Json texts = json_object();
  for (const Json& member : object.json().items) {
    if (member.kind != Json::Kind::kString && member.kind != Json::Kind::kNull) object.refuse(member.key, "a string");
    if (member.kind == Json::Kind::kString) texts.items.push_back(member);
  }
  return texts;
}

// Returns nothing if the file leaves the setting unset. A length is unset by -1, or by transformers' 1e30.
std::optional<Value> value_in(const Config& file, const Setting& setting) {
  const std::string_view name = setting.name;
  if (file.find(name) == nullptr) return std::nullopt;
  if (setting.type == Type::kFlag) return file.flag(name) == true ? std::optional<Value>(true) : std::nullopt;
  if (setting.type == Type::kText) return Value(file.text(name));
  if (setting.type == Type::kTexts) return Value(texts_of(file.part(name)).dump());
  if (const float number = *file.real(name); number < 0 || number > 2e9F) return std::nullopt;
  return Value(*file.count(name));
}

Json json_of(const Metadata& recorded, const Setting& setting) {
  const std::string name = key(setting.name);
  if (setting.type == Type::kCount) return json_integer(recorded.require<uint32_t>(name));
  if (setting.type == Type::kFlag) return json_flag(recorded.require<bool>(name));
  if (setting.type == Type::kText) return json_text(recorded.require<std::string>(name));
  const std::string where = fmt::format("metadata key {}", name);
  return texts_of({parse_config(recorded.require<std::string>(name), where, {}), where});
}

}  // namespace

std::string key(std::string_view name) { return fmt::format("general.tensorferry.{}", name); }

void record(Part part, const Config& file, Metadata& recorded) {
  for (const Setting& setting : kSettings) {
    if (setting.part != part) continue;
    if (std::optional<Value> value = value_in(file, setting)) recorded.set(key(setting.name), std::move(*value));
  }
}

Json settings_of(Part part, const Metadata& recorded) {
  Json settings = json_object();
  for (const Setting& setting : kSettings) {
    if (setting.part == part && recorded.contains(key(setting.name)))
      settings.set(setting.name, json_of(recorded, setting));
  }
  return settings;
}

Metadata in_gguf(const Metadata& metadata) {
  Metadata recorded;
  for (const Setting& setting : kSettings) {
    if (const Value* value = metadata.find(key(setting.name))) recorded.set(key(setting.name), *value);
  }
  return recorded;
}

std::string default_prompt(const Metadata& recorded) {
  const Config settings(settings_of(Part::kModel, recorded), "the settings");
  return settings.find("default_prompt_name") != nullptr
             ? settings.part("prompts").text(settings.text("default_prompt_name"))
             : "";
}

}  // namespace ferry::models::usage
