#include "convert/user_metadata.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/gguf/gguf.h"
#include "io/sources.h"
#include "remote/locate.h"
#include "targets/editor.h"
#include "tokenizers/chat_templates.h"
#include "transform/filter.h"

namespace ferry {
namespace {

MetadataEdit edit_from_file(const MetadataFile& file, const OpenOptions& opening) {
  if (file.path.empty()) fail<std::invalid_argument>("--metadata-file needs a file for the key {}", quote(file.key));
  const size_t colon = file.key.rfind(':');
  return {file.key.substr(0, colon), read_text(*remote::locate(file.path, opening).open(), opening.limits),
          colon == std::string::npos ? "" : file.key.substr(colon + 1)};
}

bool is_gguf_file(const Place& place) {
  if (place.is_folder()) return false;
  const std::shared_ptr<const Source> source = place.open();
  return source->size() >= gguf::kMagic.size() && read_string(*source, 0, gguf::kMagic.size()) == gguf::kMagic;
}

ChatTemplates templates_at(const std::string& path, const OpenOptions& opening) {
  if (path.find("{{") != std::string::npos || path.find("{%") != std::string::npos)
    fail<std::invalid_argument>("--chat-template takes a file; give a template's text to --metadata as {}",
                                tokenizers::kTemplateKey);
  const Place place = remote::locate(path, opening);
  ChatTemplates templates = is_gguf_file(place)
                                ? tokenizers::read_templates(gguf::open({place.open(), opening, "", nullptr}).metadata)
                                : read_template_files(place, opening.limits);
  check_templates(templates, place.name(), {opening.limits, opening.on_warning, opening.allow_inexact});
  return templates;
}

}  // namespace

UserMetadata read_user_metadata(const EditOptions& options) {
  const OpenOptions opening{
      .limits = options.limits, .on_warning = options.on_warning, .allow_inexact = options.allow_inexact};
  UserMetadata user{.edits = options.metadata, .removals = options.remove_metadata};
  if (is_edited(user.edits, "")) fail<std::invalid_argument>("--metadata needs a key");
  const std::string text = text_given_for(user.edits, tokenizers::kTemplateKey);
  if ((text.ends_with(".jinja") || text.ends_with(".json")) && text.find('{') == std::string::npos)
    fail<std::invalid_argument>("{} is a file's name, and no chat template; give it to --chat-template", quote(text));
  for (const MetadataFile& file : options.metadata_file) {
    const std::string& key = user.edits.emplace_back(edit_from_file(file, opening)).key;
    if (key.empty()) fail<std::invalid_argument>("--metadata-file needs a key");
    if (is_edited(options.metadata, key))
      fail<std::invalid_argument>("--metadata and --metadata-file both set the key {}", quote(key));
    user.files.push_back(file.path);
  }
  if (options.chat_template.empty()) return user;
  user.templates = templates_at(options.chat_template, opening);
  user.files.push_back(options.chat_template);
  Metadata keys;
  tokenizers::write_templates(user.templates, keys);
  for (const auto& [key, value] : keys) {
    if (is_edited(user.edits, key))
      fail<std::invalid_argument>("--chat-template and another option both set the key {}", quote(key));
  }
  return user;
}

std::vector<MetadataEdit> KeyEditor::prepare(Metadata& metadata, Request request) {
  std::vector<MetadataEdit>& edits = request.edits;
  const bool sets_templates = request.takes_templates && !user_.templates.empty();
  if (edits.empty() && globs_.empty() && !sets_templates) return {};
  const Metadata before = metadata;
  if (sets_templates) replace_template_keys(user_.templates, metadata, edits);
  const auto is_removed = [&](std::string_view key) { return globs_.matches(key) && !is_edited(edits, key); };
  metadata = without_keys(before, [&](std::string_view key) { return is_removed(key) || !metadata.contains(key); });
  for (const std::string& key : request.later_keys) {
    if (is_removed(key)) edits.push_back(removal_of(key));
  }

  Metadata after = metadata;
  apply_edits(after, edits);
  const std::optional<MetadataEdit> list = relisted_templates(before, after, sets_templates);
  if (list && !is_edited(edits, list->key)) {
    apply_edits(after, {&*list, 1});
    edits.push_back(*list);
  }
  check(before, after, request);
  return std::move(edits);
}

void KeyEditor::check(const Metadata& before, const Metadata& after, const Request& request) const {
  const std::vector<EditReport::Change> changes = changes_between(before, after);
  if (request.format.editor != nullptr)
    return request.format.editor->check({before, after, changes, request.tensors, request.must_fit, options_});
  const auto removed = std::ranges::find_if(changes, [](const EditReport::Change& change) { return !change.after; });
  if (request.format.model != nullptr && removed != changes.end()) {
    inexact(options_, "in {}, the key {} is a part of the model's config, which would have a default in its place",
            request.format.format->name, quote(removed->key));
  }
}

}  // namespace ferry
