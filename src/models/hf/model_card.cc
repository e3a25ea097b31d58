// A model card is a folder's README.md, which starts with YAML between two lines of "---". Trainers write the cards,
// and they put local paths where a repository's name belongs. No such path goes into the GGUF, which may be published.
#include <algorithm>
#include <locale>

#include "base/names.h"
#include "base/yaml.h"
#include "io/sources.h"
#include "models/gguf_keys.h"
#include "models/hf/reader.h"

namespace ferry::models {
namespace {

constexpr std::string_view kCardFile = "README.md";
constexpr std::string_view kHubUrl = "https://huggingface.co/";

struct Card {
  Json fields;
  std::string title;  // The first heading of the text below the YAML.
};

Card read_card(std::span<const Attachment> files, const Context& context) {
  constexpr uint64_t kMostRead = 2 << 20;  // The largest cards list benchmark results, in a few hundred kilobytes.
  const std::shared_ptr<const Source> file = open_attachment(files, kCardFile);
  if (!file) return {};
  // YAML forbids tabs as indentation, but the hub has cards with them.
  std::string text = text_file_as_utf8(read_string(*file, 0, std::min(file->size(), kMostRead)));
  text = replace_all(replace_all(replace_all(text, "\t", "  "), "\r\n", "\n"), "\r", "\n");
  const size_t end = trimmed(text).starts_with("---") ? text.find("\n---", text.find("---")) : 0;
  Card card;
  try {
    if (end != 0 && end != std::string::npos) card.fields = parse_yaml(text.substr(0, end), file->name());
  } catch (const FormatError& error) {
    warn(context.on_warning, "the model card's licence, tags and other fields are left out: {}", error.what());
  }
  // A line that starts with "#" in a block of code is a comment, so the title must come before any such block.
  std::string body = '\n' + text.substr(end == std::string::npos ? 0 : end);
  body.resize(std::min({body.size(), body.find("```"), body.find("~~~")}));
  if (const size_t at = body.find("\n# "); at != std::string::npos)
    card.title = trimmed(std::string_view(body).substr(at + 3, body.find('\n', at + 1) - at - 3));
  return card;
}

// Returns the texts of a field, which may be one text or a list.
std::vector<std::string> texts_in(const Json& fields, std::string_view key) {
  const Json* field = fields.find(key);
  if (field == nullptr) return {};
  constexpr size_t kMostTexts = 10'000;  // The longest real lists are of languages.
  std::vector<std::string> texts;
  for (const Json& item : field->kind == Json::Kind::kArray ? std::span(field->items) : std::span(field, 1)) {
    if (texts.size() < kMostTexts && item.kind == Json::Kind::kString && !trimmed(item.text).empty())
      texts.emplace_back(trimmed(item.text));
  }
  return texts;
}

// Whether the text is "name" or "owner/name", as the hub allows them.
bool is_repository(std::string_view text) {
  const auto is_allowed = [](char c) {
    return std::isalnum(c, std::locale::classic()) || std::string_view("-_./").find(c) != std::string_view::npos;
  };
  return !text.empty() && std::ranges::all_of(text, is_allowed) && std::ranges::count(text, '/') <= 1 &&
         !text.starts_with('.') && !text.starts_with('/') && !text.ends_with('/');
}

// Whether the text is a local path, or ends with one after a colon, as in the tag "dataset:/data/train.jsonl".
bool has_local_path(std::string_view text) {
  const std::string_view end = text.substr(text.rfind(':') + 1);
  const bool is_url = text.starts_with("https://") || text.starts_with("http://");
  return !is_url && (end.find_first_of("/~.") == 0 || text.find('\\') != std::string_view::npos);
}

std::string last_component(std::string_view path) {
  path = path.substr(0, path.find_last_not_of("/\\") + 1);
  return std::string(path.substr(path.find_last_of("/\\") + 1));
}

// Whether a name only tells which save of a training run the model is, as "checkpoint-500" does.
bool names_a_step(std::string_view name) {
  constexpr std::string_view kWords[] = {"checkpoint", "ckpt", "global_step", "step", "epoch", "iter"};
  const std::string lower = lower_case(name);
  return std::ranges::any_of(kWords, [&](std::string_view word) {
    return lower.starts_with(word) && lower.find_first_not_of("0123456789-_. ", word.size()) == std::string::npos;
  });
}

std::vector<std::string> base_models_of(const Card& card) {
  std::vector<std::string> bases = texts_in(card.fields, "base_model");
  for (std::string& base : bases) {
    if (base.starts_with(kHubUrl)) base.erase(0, kHubUrl.size());
  }
  std::erase_if(bases,
                [](const std::string& base) { return !is_repository(base) || names_a_step(last_component(base)); });
  return bases;
}

// Returns the first name that says more than a step: the card's, `own_name`, the card's title, or the base model's.
std::string name_of(const Card& card, const Model& model, std::string_view own_name) {
  std::vector<std::string> names;
  const Json* index = card.fields.find("model-index");
  const Json& entry = index != nullptr && !index->items.empty() ? index->items[0] : card.fields;
  for (const std::vector<std::string>& field :
       {texts_in(card.fields, "model_name"), texts_in(card.fields, "name"), texts_in(entry, "name")}) {
    if (!field.empty()) names.push_back(last_component(field[0]));
  }
  names.emplace_back(own_name);
  // The hub's template has the title "Model Card for Model ID".
  const std::string title = last_component(replace_all(card.title, "Model Card for ", ""));
  if (title != "Model ID") names.push_back(title);
  for (const std::string& base : base_models_of(card)) names.push_back(last_component(base));
  if (const Json* origin = model.config.find("_name_or_path"); origin != nullptr && is_repository(origin->text))
    names.push_back(last_component(origin->text));
  const auto found = std::ranges::find_if(
      names, [](const std::string& name) { return !name.empty() && is_utf8(name) && !names_a_step(name); });
  return found != names.end() ? *found : "";
}

void add_base_models(const Card& card, Metadata& about) {
  const std::vector<std::string> bases = base_models_of(card);
  if (!bases.empty()) about.set("general.base_model.count", static_cast<uint32_t>(bases.size()));
  for (size_t i = 0; i < bases.size(); ++i) {
    const std::string prefix = fmt::format("general.base_model.{}.", i);
    about.set(prefix + "name", last_component(bases[i]));
    if (const size_t slash = bases[i].find('/'); slash != std::string::npos) {
      about.set(prefix + "organization", bases[i].substr(0, slash));
      about.set(prefix + "repo_url", std::string(kHubUrl) + bases[i]);
    }
  }
}

void add_list(const Card& card, std::initializer_list<std::string_view> fields, const char* key, Metadata& about) {
  std::vector<std::string> texts;
  std::set<std::string> seen;
  for (const std::string_view field : fields) {
    for (const std::string& text : texts_in(card.fields, field)) {
      // PEFT repeats the base model, or its local path, as a tag.
      if (!text.starts_with("base_model:") && !has_local_path(text) && seen.insert(text).second) texts.push_back(text);
    }
  }
  if (!texts.empty()) about.set(key, std::move(texts));
}

Metadata keys_of_card(const Card& card) {
  constexpr std::pair<std::string_view, const char*> kTexts[] = {{"license", "general.license"},
                                                                 {"license_name", "general.license.name"},
                                                                 {"license_link", "general.license.link"}};
  Metadata about;
  for (const auto& [field, key] : kTexts) {
    std::string joined;
    for (const std::string& text : texts_in(card.fields, field)) joined += (joined.empty() ? "" : ",") + text;
    if (!joined.empty() && !has_local_path(joined)) about.set(key, joined);
  }
  add_base_models(card, about);
  add_list(card, {"tags", "pipeline_tag"}, "general.tags", about);
  add_list(card, {"languages", "language"}, "general.languages", about);
  return about;
}

}  // namespace

std::vector<std::string> read_description(const Archive& source, std::string_view folder_name, Model& model,
                                          const Context& context) {
  const Card card = read_card(source.attachments, context);
  const Metadata from_card = keys_of_card(card);
  // A folder that was made from a GGUF has that file's description in its weights' metadata, as text. The card's
  // licence and base models replace those as a whole.
  const auto is_replaced = [&](std::string_view key) {
    return (key.starts_with("general.license") && from_card.contains("general.license")) ||
           (key.starts_with("general.base_model.") && from_card.contains("general.base_model.count"));
  };
  for (const auto& [key, value] : source.metadata) {
    if (gguf_keys::is_description(key) && key != gguf_keys::kName && !is_replaced(key)) model.about.set(key, value);
  }
  gguf_keys::restore_types(model.about);
  for (const auto& [key, value] : from_card) model.about.set(key, value);
  const Value* stored = source.metadata.find(gguf_keys::kName);
  const std::string* stored_name = stored != nullptr ? stored->get_if<std::string>() : nullptr;
  model.name = name_of(card, model, stored_name != nullptr ? *stored_name : folder_name);
  // Only the first word of the title is sure to name this model.
  std::vector<std::string> names = {model.name, std::string(folder_name), card.title.substr(0, card.title.find(' '))};
  names.push_back(last_component(text_of(model.config.find("_name_or_path"))));
  if (const std::vector<std::string> bases = base_models_of(card); bases.size() == 1) names.push_back(bases[0]);
  return names;
}

}  // namespace ferry::models
