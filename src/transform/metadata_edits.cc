#include "transform/metadata_edits.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"
#include "io/config_file.h"
#include "tensor/identical.h"

namespace ferry {
namespace {

// The type of an edit that removes its key. No type from the command line has a colon.
constexpr std::string_view kRemovalType = ":remove";

}  // namespace

MetadataEdit removal_of(std::string key) { return {std::move(key), "", std::string(kRemovalType)}; }

void apply_edits(Metadata& metadata, std::span<const MetadataEdit> edits) {
  for (const MetadataEdit& edit : edits) {
    if (edit.type == kRemovalType) {
      metadata.erase(edit.key);
      continue;
    }
    const Value* existing = metadata.find(edit.key);
    const std::string type = !edit.type.empty() ? edit.type : existing != nullptr ? existing->type_name() : "str";
    try {
      metadata.set(edit.key, edit.value ? *edit.value : Value::parse(type, edit.text));
    } catch (const std::invalid_argument& error) {
      fail<std::invalid_argument>("metadata key {}: {}", quote(edit.key), error.what());
    }
  }
}

bool is_edited(std::span<const MetadataEdit> edits, std::string_view key) {
  return std::ranges::any_of(edits, [&](const auto& edit) { return edit.key == key && edit.type != kRemovalType; });
}

std::string text_given_for(std::span<const MetadataEdit> edits, std::string_view key) {
  std::string text;
  for (const MetadataEdit& edit : edits) {
    const std::string* typed = edit.value ? edit.value->get_if<std::string>() : nullptr;
    if (edit.key == key) text = typed != nullptr ? *typed : edit.text;
  }
  return text;
}

std::string read_text(const Source& file, const Limits& limits) {
  std::string text = text_file_as_utf8(read_whole(file, limits));
  // UTF-16 that has no byte-order mark may be valid as UTF-8, but has NULs.
  if (!is_utf8(text) || text.find('\0') != std::string::npos) fail_in(file, "the file is not UTF-8 text; save it so");
  return text;
}

std::vector<EditReport::Change> changes_between(const Metadata& before, const Metadata& after) {
  std::vector<EditReport::Change> changes;
  for (const auto& [key, old] : before) {
    const Value* value = after.find(key);
    if (!identical(&old, value)) changes.push_back({key, old, value != nullptr ? std::optional(*value) : std::nullopt});
  }
  for (const auto& [key, value] : after) {
    if (!before.contains(key)) changes.push_back({key, std::nullopt, value});
  }
  return changes;
}

bool KeyGlobs::matches(std::string_view key) {
  bool any = false;
  for (const std::string& glob : globs_) {
    if (glob != key && !glob_matches(glob, key)) continue;
    matched_.insert(glob);
    any = true;
  }
  return any;
}

void KeyGlobs::warn_of_unmatched(const WarningHandler& on_warning) const {
  for (const std::string& glob : globs_) {
    if (!matched_.contains(glob)) warn(on_warning, "--remove-metadata {} matches no key", quote(glob));
  }
}

}  // namespace ferry
