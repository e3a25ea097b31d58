#include "models/pooling.h"

#include <algorithm>

#include "io/paths.h"

namespace ferry::models {
namespace {

using Mode = Pooling::Mode;

constexpr std::string_view kFlagPrefix = "pooling_mode_";
// Records whether the model has a Normalize module. GGUF has no standard key for this, since llama.cpp's programs
// normalize by default.
constexpr const char* kNormalizesKey = "general.tensorferry.normalizes";

// Older pooling configs have a flag for each mode, and newer ones name the mode under "pooling_mode".
struct ModeName {
  Mode mode;
  std::string_view flag;
  std::string_view name;
};
constexpr ModeName kModes[] = {{Mode::kMean, "mean_tokens", "mean"},
                               {Mode::kFirstToken, "cls_token", "cls"},
                               {Mode::kLastToken, "lasttoken", "lasttoken"}};

std::vector<std::string> modes_in(const Config& config) {
  std::vector<std::string> modes;
  for (const Json& item : config.list("pooling_mode")) modes.push_back(text_of(&item));
  if (!modes.empty()) return modes;
  for (const Json& member : config.json().items) {
    if (member.key.starts_with(kFlagPrefix) && flag_of(&member) == true)
      modes.push_back(member.key.substr(kFlagPrefix.size()));
  }
  if (modes.empty() && config.find("pooling_mode_mean_tokens") == nullptr) modes.emplace_back("mean");
  return modes;
}

Mode read_mode(std::span<const Attachment> files, const Config& module, const Limits& limits,
               const Leniency& leniency) {
  const std::string folder = module.text("path");
  const std::string name =
      path_inside("", fmt::format("{}/{}", folder.empty() ? "." : folder, kConfigFile)).value_or(folder);
  if (!has_attachment(files, name)) {
    inexact(leniency, "the model's pooling is not known, since the folder lacks {}, which {} names", quote(name),
            kModulesFile);
    return Mode::kNone;
  }
  const Config config = Config::read(files, name, limits);
  const std::vector<std::string> modes = modes_in(config);
  const auto* found = std::ranges::find_if(kModes, [&](const ModeName& known) {
    return modes.size() == 1 && (modes[0] == known.flag || modes[0] == known.name);
  });
  if (found == std::end(kModes)) {
    inexact(leniency, "llama.cpp pools by one of mean, cls and lasttoken, and this model by {}",
            modes.empty() ? "none" : quote_some(modes));
    return Mode::kNone;
  }
  if (config.flag("include_prompt") == false && found->mode != Mode::kLastToken)
    inexact(leniency, "llama.cpp pools over the prompt too, and this model has include_prompt set to false");
  return found->mode;
}

// Refuses the settings with which sentence-transformers changes a text before tokenizing it (lower-casing and a default
// prompt), since llama.cpp makes no such changes.
void check_preparation(std::span<const Attachment> files, const Limits& limits, const Leniency& leniency) {
  if (Config::read(files, "sentence_bert_config.json", limits).flag("do_lower_case") == true)
    inexact(leniency, "the model has do_lower_case set, and llama.cpp does not put text in lower case");
  const Config settings = Config::read(files, "config_sentence_transformers.json", limits);
  const std::string name = settings.text("default_prompt_name");
  if (!name.empty() && !settings.part("prompts").text(name).empty())
    inexact(leniency, "the model's default_prompt_name puts the prompt {} before each text, and llama.cpp does not",
            quote(name));
}

Json module_entry(int64_t index, std::string_view path, std::string_view kind) {
  return json_object({{"idx", json_integer(index)},
                      {"name", json_text(std::to_string(index))},
                      {"path", json_text(path)},
                      {"type", json_text(fmt::format("sentence_transformers.models.{}", kind))}});
}

}  // namespace

Pooling pooling_from_folder(std::span<const Attachment> files, const Limits& limits, const Leniency& leniency) {
  const std::shared_ptr<const Source> file = open_attachment(files, kModulesFile);
  if (!file) return {};
  const Json modules = parse_json_file(read_whole(*file, limits), file->name(), limits);
  if (modules.kind != Json::Kind::kArray) fail_in(*file, "the JSON is not a list of modules");
  Pooling pooling;
  bool has_pooling = false;
  std::vector<std::string> lost;
  for (const Json& entry : modules.items) {
    const Config module(entry, file->name());
    const std::string type = module.text("type");
    const auto is = [&](std::string_view kind) {
      return type.starts_with("sentence_transformers.") && type.ends_with(kind);
    };
    if (is(".Pooling") && !has_pooling) {
      has_pooling = true;
      pooling.mode = read_mode(files, module, limits, leniency);
    } else if (is(".Normalize")) {
      pooling.normalizes = true;
    } else if (!is(".Transformer") && !is(".Dropout") &&
               !is(".LogitScore")) {  // LogitScore only reads two of a reranker's logits.
      lost.push_back(type);
    }
  }
  if (!lost.empty()) {
    inexact(leniency, "the output has no place for these modules of {}, so its embeddings would differ: {}",
            kModulesFile, quote_some(lost));
  }
  check_preparation(files, limits, leniency);
  return pooling;
}

std::vector<Attachment> pooling_to_folder(const Pooling& pooling, uint32_t hidden_size) {
  if (pooling.mode == Mode::kNone) return {};
  Json modules = json_array({module_entry(0, "", "Transformer"), module_entry(1, "1_Pooling", "Pooling")});
  if (pooling.normalizes) modules.items.push_back(module_entry(2, "2_Normalize", "Normalize"));
  Json config = json_object({{"word_embedding_dimension", json_integer(hidden_size)}});
  for (const ModeName& known : kModes)
    config.set(fmt::format("{}{}", kFlagPrefix, known.flag), json_flag(known.mode == pooling.mode));
  return {json_attachment(kModulesFile, modules), json_attachment("1_Pooling/config.json", config)};
}

Pooling pooling_from_gguf(const Metadata& metadata, const std::string& prefix, const Leniency& leniency) {
  const uint32_t number = metadata.get<uint32_t>(prefix + kPoolingKey).value_or(0);
  if (number > static_cast<uint32_t>(Mode::kLastToken)) {
    inexact(leniency, "a folder cannot hold the {}{} {}, so its model would not pool", prefix, kPoolingKey, number);
    return {};
  }
  return {static_cast<Mode>(number), metadata.get<bool>(kNormalizesKey).value_or(true)};
}

void pooling_to_gguf(const Pooling& pooling, const std::string& prefix, Metadata& metadata) {
  if (pooling.mode == Mode::kNone) return;
  metadata.set(prefix + kPoolingKey, static_cast<uint32_t>(pooling.mode));
  if (!pooling.normalizes) metadata.set(kNormalizesKey, false);
}

}  // namespace ferry::models
