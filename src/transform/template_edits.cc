#include "transform/template_edits.h"

#include <algorithm>
#include <locale>
#include <set>

#include "base/fail.h"
#include "models/reranker.h"
#include "tokenizers/chat_templates.h"
#include "transform/filter.h"
#include "transform/metadata_edits.h"

namespace ferry {
namespace {

using tokenizers::ChatTemplate;
using tokenizers::kTemplateKey;

constexpr std::string_view kTemplateMember = "chat_template";
constexpr std::string_view kMainTemplate = "default";

ChatTemplates templates_among(std::span<const Attachment> files, const Config& settings, const Limits& limits) {
  const WarningHandler quiet;
  return tokenizers::read_templates({files, settings, 0, "", "", limits, quiet}, settings);
}

ChatTemplates templates_of_folder(const Place& folder, const Limits& limits) {
  std::vector<Attachment> files;
  const auto attach = [&](std::string_view name) {
    if (const Place file = folder / name; file.is_file())
      files.push_back({std::string(name), [file] { return file.open(); }});
  };
  for (const auto name : {tokenizers::kTemplateFile, tokenizers::kProcessorTemplateFile, tokenizers::kSettingsFile})
    attach(name);
  const std::string_view subfolder = tokenizers::kTemplatesFolder;
  if (const Place named = folder / subfolder.substr(0, subfolder.size() - 1); named.is_folder()) {
    for (const std::string& name : named.list_or_try({})) attach(std::string(subfolder) + name);
  }
  return templates_among(files, Config::read(files, tokenizers::kSettingsFile, limits), limits);
}

// A template may start with "{" or "[" too, so a file counts as JSON only if it parses, or if it looks like a config.
std::optional<Json> json_in(const std::string& text, const Place& file, const Limits& limits) try {
  return parse_json_file(text, file.name(), limits);
} catch (const FormatError&) {
  const std::string_view start = trimmed(text);
  const bool opens_config = start.starts_with('{') && trimmed(start.substr(1)).starts_with('"') &&
                            text.find("\"chat_template\"") != std::string::npos;
  if (opens_config || lower_case(file.file_name()).ends_with(".json")) throw;
  return std::nullopt;
}

bool is_named_template(std::string_view key) {
  return key.starts_with(kTemplateKey) && key.substr(kTemplateKey.size()).starts_with('.');
}

std::vector<std::string> template_names_in(const Metadata& metadata) {
  std::vector<std::string> names;
  for (const auto& [key, value] : metadata) {
    if (is_named_template(key)) names.push_back(key.substr(kTemplateKey.size() + 1));
  }
  return names;
}

}  // namespace

ChatTemplates read_template_files(const Place& place, const Limits& limits) {
  if (place.is_folder()) return templates_of_folder(place, limits);
  const std::string text = read_text(*place.open(), limits);
  std::optional<Json> json = json_in(text, place, limits);
  if (!json) return {{std::string(kMainTemplate), text}};
  if (json->kind == Json::Kind::kObject && json->find(kMainTemplate) == nullptr)
    return templates_among({}, {parse_config(text, place.name(), limits), place.name()}, limits);
  return templates_among({}, {json_object({{kTemplateMember, std::move(*json)}}), place.name()}, limits);
}

void check_templates(const ChatTemplates& templates, const std::string& where, const StageOptions& options) {
  if (std::ranges::all_of(templates, [](const ChatTemplate& one) { return trimmed(one.text).empty(); })) {
    fail<FormatError>("{}: it holds no chat template; newer models have theirs in {}", printable(where),
                      tokenizers::kTemplateFile);
  }
  std::unordered_set<std::string_view> names;
  for (const auto& [name, text] : templates) {
    // A name becomes a file's name in a folder.
    const auto is_plain = [](char c) {
      return std::isalnum(c, std::locale::classic()) || c == '_' || c == '-' || c == '.';
    };
    if (name.empty() || !std::ranges::all_of(name, is_plain))
      fail<FormatError>("{}: the template name {} may have only letters, digits and _-.", printable(where),
                        quote(name));
    if (!names.insert(name).second) fail<FormatError>("{}: two templates are named {}", printable(where), quote(name));
    const auto has = [&body = text](std::string_view part) { return body.find(part) != std::string::npos; };
    if (!has("{%") && (has(" .Prompt") || has(" .Messages")))
      inexact(options, "{}: this is one of Ollama's Go templates, and a model needs a Jinja template",
              printable(where));
  }
}

void replace_template_keys(const ChatTemplates& templates, Metadata& metadata, std::vector<MetadataEdit>& edits) {
  Metadata keys;
  tokenizers::write_templates(templates, keys);
  keys.erase(tokenizers::kTemplateNamesKey);
  // llama.cpp builds a reranker's prompt from one of the named templates, which has nothing to do with chat.
  const std::string rerank_key = fmt::format("{}.{}", kTemplateKey, models::kRerankTemplate);
  metadata = without_keys(metadata, [&](std::string_view key) {
    const bool is_template = key == kTemplateKey || is_named_template(key);
    return is_template && key != rerank_key && !keys.contains(key) && !is_edited(edits, key);
  });
  for (const auto& [key, value] : keys) edits.push_back({.key = key, .text = {}, .value = value});
}

std::optional<MetadataEdit> relisted_templates(const Metadata& before, const Metadata& after, bool are_replaced) {
  std::vector<std::string> names = template_names_in(after);
  if (!are_replaced && names == template_names_in(before)) return std::nullopt;
  const std::string key(tokenizers::kTemplateNamesKey);
  const auto* listed = after.contains(key) ? after.at(key).get_if<std::vector<std::string>>() : nullptr;
  const auto sorted = [](const std::vector<std::string>& list) { return std::multiset(list.begin(), list.end()); };
  if (listed != nullptr && sorted(*listed) == sorted(names)) return std::nullopt;
  return names.empty() ? removal_of(key) : MetadataEdit{.key = key, .text = {}, .value = std::move(names)};
}

void replace_template_files(const ChatTemplates& templates, std::vector<Attachment>& files, const Limits& limits) {
  const Json member = tokenizers::templates_json(templates);
  const bool is_single = member.kind == Json::Kind::kString;  // A processor's config holds only one template.
  std::erase_if(files, [&](const Attachment& file) {
    return file.name == tokenizers::kTemplateFile || file.name.starts_with(tokenizers::kTemplatesFolder) ||
           (file.name == tokenizers::kProcessorTemplateFile && !is_single);
  });
  for (Attachment& file : files) {
    const bool is_tokenizers = file.name == tokenizers::kSettingsFile;
    if (!is_tokenizers && file.name != tokenizers::kProcessorTemplateFile && file.name != "processor_config.json")
      continue;
    Json config = read_config(*file.open(), limits);
    if (config.find(kTemplateMember) == nullptr) continue;
    config.set(kTemplateMember, member);
    if (!is_tokenizers && !is_single)
      std::erase_if(config.items, [](const Json& item) { return item.key == kTemplateMember; });
    file = json_attachment(file.name, config);
  }
  for (const auto& [name, text] : templates) {
    files.push_back(text_attachment(name == kMainTemplate
                                        ? std::string(tokenizers::kTemplateFile)
                                        : fmt::format("{}{}.jinja", tokenizers::kTemplatesFolder, name),
                                    text));
  }
}

}  // namespace ferry
