#include "targets/metadata_edits.h"

#include "base/fail.h"
#include "models/gguf/keys.h"
#include "tensor/value.h"

namespace ferry {
namespace {

std::string architecture_after(const Metadata& metadata, const std::vector<MetadataEdit>& edits) {
  const Value* stored = metadata.find(gguf_keys::kArchitecture);
  std::string name = stored != nullptr ? as_text(*stored) : "";
  for (const MetadataEdit& edit : edits) {
    if (edit.key == gguf_keys::kArchitecture) name = edit.value ? as_text(*edit.value) : edit.text;
  }
  return name;
}

// The type of the key as it stands, unless that is text or has another rank than the one that llama.cpp reads.
std::optional<std::string> wanted_type(const Metadata& metadata, const std::string& key, std::string_view text) {
  std::optional<std::string> known = gguf_keys::type_of(key, text);
  const Value* existing = metadata.find(key);
  if (!known || existing == nullptr) return known;
  const std::string own = existing->type_name();
  return own == "str" || own.ends_with("[]") != known->ends_with("[]") ? *known : own;
}

}  // namespace

void apply_edits(Metadata& metadata, const std::vector<MetadataEdit>& edits) {
  for (const MetadataEdit& edit : edits) {
    const Value* existing = metadata.find(edit.key);
    const std::string type = !edit.type.empty() ? edit.type : existing != nullptr ? existing->type_name() : "str";
    try {
      metadata.set(edit.key, edit.value ? *edit.value : Value::parse(type, edit.text));
    } catch (const std::invalid_argument& error) {
      fail<std::invalid_argument>("metadata key {}: {}", quote(edit.key), error.what());
    }
  }
}

void give_gguf_types(const Metadata& metadata, std::vector<MetadataEdit>& edits) {
  const std::string architecture = architecture_after(metadata, edits);
  for (MetadataEdit& edit : edits) {
    if (!edit.type.empty() && !edit.value) continue;
    std::string text = edit.value ? as_text(*edit.value) : edit.text;
    const std::optional<std::string> type = wanted_type(metadata, edit.key, text);
    if (!type || (edit.value && edit.value->type_name() == *type)) continue;
    // A float that is a whole number serves as a count.
    if ((type->starts_with('u') || type->starts_with('i')) && text.ends_with(".0")) text.resize(text.size() - 2);
    try {
      edit.value = Value::parse(*type, text);
    } catch (const std::invalid_argument& error) {
      // Another program's key may only happen to end like a hyperparameter.
      const size_t dot = edit.key.find('.');
      if (edit.key.substr(0, dot) != architecture && gguf_keys::is_hyperparameter(edit.key.substr(dot + 1))) continue;
      fail<std::invalid_argument>("metadata key {}: {}", quote(edit.key), error.what());
    }
  }
}

}  // namespace ferry
