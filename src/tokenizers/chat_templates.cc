#include "tokenizers/chat_templates.h"

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"

namespace ferry::tokenizers {
namespace {

constexpr std::string_view kExtension = ".jinja";

// Reads "chat_template", which is a string, a list of {name, template} objects, or an object that maps names to
// templates.
std::vector<ChatTemplate> templates_in(const Config& settings) {
  const Json* value = settings.find("chat_template");
  if (value == nullptr) return {};
  if (value->kind == Json::Kind::kString) return {{"default", value->text}};
  if (value->kind != Json::Kind::kArray && value->kind != Json::Kind::kObject)
    settings.refuse("chat_template", "a string");
  std::vector<ChatTemplate> templates;
  for (const Json& item : value->items) {
    const Config entry(item, settings.where());
    if (!item.key.empty() && item.kind == Json::Kind::kNull) continue;
    if (!item.key.empty() && item.kind != Json::Kind::kString)
      settings.refuse("chat_template", "a string for each name");
    templates.push_back(item.key.empty() ? ChatTemplate{entry.text("name"), entry.text("template")}
                                         : ChatTemplate{item.key, item.text});
    if (templates.back().name.empty()) settings.refuse("chat_template", "a string, or a list of names and templates");
  }
  return templates;
}

std::vector<ChatTemplate> templates_in_files(const FolderRequest& request) {
  std::vector<ChatTemplate> templates;
  for (const Attachment& file : request.files) {
    std::string_view name = file.name;
    if (name != kTemplateFile && !(name.starts_with(kTemplatesFolder) && name.ends_with(kExtension))) continue;
    const std::shared_ptr<const Source> source = file.open();
    std::string text = text_file_as_utf8(read_whole(*source, request.limits));
    if (!is_utf8(text)) fail_in(*source, "the template is not UTF-8; save it so");
    name.remove_suffix(kExtension.size());
    templates.push_back(
        {file.name == kTemplateFile ? "default" : std::string(name.substr(kTemplatesFolder.size())), std::move(text)});
  }
  return templates;
}

}  // namespace

std::vector<ChatTemplate> read_templates(const FolderRequest& request, const Config& settings) {
  std::vector<ChatTemplate> templates = templates_in_files(request);
  const auto fill_from = [&](const Config& config) {
    std::unordered_set<std::string> names;
    for (const ChatTemplate& one : templates) names.insert(one.name);
    for (ChatTemplate& one : templates_in(config)) {
      if (!names.contains(one.name)) templates.push_back(std::move(one));
    }
  };
  const auto lacks_default = [&] { return std::ranges::count(templates, "default", &ChatTemplate::name) == 0; };
  if (lacks_default()) fill_from(settings);
  if (lacks_default()) fill_from(Config::read(request.files, kProcessorTemplateFile, request.limits));
  std::erase_if(templates, [](const ChatTemplate& one) { return one.text.empty(); });
  return templates;
}

Json templates_json(std::span<const ChatTemplate> templates) {
  if (templates.size() == 1 && templates[0].name == "default") return json_text(templates[0].text);
  Json list = json_array();
  for (const auto& [name, text] : templates)
    list.items.push_back(json_object({{"name", json_text(name)}, {"template", json_text(text)}}));
  return list;
}

std::vector<ChatTemplate> read_templates(const Metadata& metadata) {
  std::vector<ChatTemplate> templates;
  for (const auto& [key, value] : metadata) {
    if (key == kTemplateKey) templates.insert(templates.begin(), {"default", metadata.require<std::string>(key)});
    if (key.starts_with(std::string(kTemplateKey) + '.'))
      templates.push_back({key.substr(kTemplateKey.size() + 1), metadata.require<std::string>(key)});
  }
  return templates;
}

void write_templates(std::span<const ChatTemplate> templates, Metadata& metadata) {
  std::vector<std::string> names;
  for (const ChatTemplate& one : templates) {
    if (one.name != "default") names.push_back(one.name);
    metadata.set(one.name == "default" ? std::string(kTemplateKey) : fmt::format("{}.{}", kTemplateKey, one.name),
                 one.text);
  }
  if (!names.empty()) metadata.set(std::string(kTemplateNamesKey), std::move(names));
}

}  // namespace ferry::tokenizers
