#include "transform/metadata_edits.h"

#include "base/fail.h"

namespace ferry {

void apply_edits(Metadata& metadata, std::span<const MetadataEdit> edits) {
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

std::string text_given_for(std::span<const MetadataEdit> edits, std::string_view key) {
  std::string text;
  for (const MetadataEdit& edit : edits) {
    const std::string* typed = edit.value ? edit.value->get_if<std::string>() : nullptr;
    if (edit.key == key) text = typed != nullptr ? *typed : edit.text;
  }
  return text;
}

}  // namespace ferry
