// Reads a Tower from a Hugging Face folder, or from an mmproj.
#include <algorithm>
#include <locale>

#include "base/names.h"
#include "models/gguf/llama_quantize.h"
#include "models/native/native.h"
#include "models/vision/files.h"
#include "models/vision/tower.h"
#include "models/weight_checker.h"

namespace ferry::models {
namespace {

bool lists(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::count(names, name) != 0;
}

const TowerFamily* tower_family_of(const Config& whole, const Model& model) {
  const std::string vision_type = text_of(whole.part("vision_config").find("model_type"));
  for (const TowerFamily& family : all_tower_families()) {
    if (lists(family.model_types, text_of(whole.find("model_type"))) &&
        (vision_type.empty() || lists(family.vision_types, vision_type)) &&
        lists(family.architectures, model.family->architecture))
      return &family;
  }
  return nullptr;
}

// Returns the settings of the image processor, together with those of the processor around it.
Config processor_settings(const Archive& folder, const TowerFamily& family, const Context& context) {
  const Config outer = Config::read(folder.attachments, kProcessorFile, context.limits);
  const bool is_nested = outer.find("image_processor") != nullptr;
  const auto has = [&](std::string_view name) { return has_attachment(folder.attachments, name); };
  // Mistral releases models for mistral-common, which has the settings built in. They are transformers' defaults too.
  const bool is_for_mistral_common =
      family.projector_type == "pixtral" && (has(native::kParamsFile) || has(tokenizers::kTekkenFile));
  if (!is_nested && !has(kImageProcessorFile) && !is_for_mistral_common) {
    inexact(
        context,
        "the folder has no {}, so the scaling of a picture's pixels is not known, and would be that of the released "
        "models; copy the file from the base model",
        kImageProcessorFile);
  }
  Config settings =
      is_nested ? outer.part("image_processor") : Config::read(folder.attachments, kImageProcessorFile, context.limits);
  // An image processor takes its class's default for a setting that is null.
  Json members = settings.json();
  std::erase_if(members.items, [](const Json& member) { return member.kind == Json::Kind::kNull; });
  settings = Config(std::move(members), settings.where());
  settings.add_defaults(outer.json());
  if (outer.find(kVideoProcessor) == nullptr && has(kVideoProcessorFile))
    settings.set(kVideoProcessor, Config::read(folder.attachments, kVideoProcessorFile, context.limits).json());
  settings.add_defaults(parse_json(R"({"do_resize": true, "do_rescale": true, "rescale_factor": 0.00392156862745098})",
                                   "the defaults", {}));
  return settings;
}

// Refuses a folder whose processor marks pictures with other tokens than llama.cpp does.
void check_image_tokens(const Archive& folder, const TowerFamily& family, const Context& context) {
  const Config settings = Config::read(folder.attachments, tokenizers::kSettingsFile, context.limits);
  for (const ImageToken& token : family.tokens) {
    const std::string text = token.name.empty() ? "" : tokenizers::token_in(settings.find(token.name));
    if (!text.empty() && text != token.text)
      inexact(context, "the tokenizer's {} is {}, and llama.cpp takes {}", token.name, quote(text), token.text);
  }
}

void map_tower_keys(Tower& tower, const Keys& vision) {
  TowerKeys keys{tower, vision, vision.with(tower.wrapper), vision.with(tower.processor)};
  if (const auto kept = vision.metadata().get<std::string>(kKeptSettingsKey))
    keys.kept = parse_config(*kept, kKeptSettingsKey, vision.context().limits);
  if (keys.to_gguf()) keys.vision.set_count("projection_dim", tower.projection_dim);
  tower.family->keys(keys);

  const std::optional<tokenizers::Tokenizer>& tokenizer = vision.model().tokenizer;
  for (const ImageToken& token : tower.family->tokens) {
    if (token.id_key.empty()) continue;
    const std::optional<uint32_t> id = !keys.to_gguf() && tokenizer ? tokenizer->find(token.text) : std::nullopt;
    if (id) tower.wrapper.set_count(token.id_key, *id);
    keys.keep(keys.wrapper, {token.id_key});
  }
  if (keys.to_gguf()) return tower.keys.set(kKeptSettingsKey, keys.kept.dump());
  keys.vision.ignore({"projection_dim"});
  keys.vision.refuse_other_keys();
}

WeightList list_tower_weights(const Tower& tower, Sources sources) {
  return list_weights(tower.config, sources, [&](const Module& root) { tower.family->weights(root, tower); });
}

void read_tower_weights(const TensorList& tensors, Tower& tower, const Context& context) {
  WeightChecker checker(tensors, tower.family->model_types[0], context);
  WeightList list = list_tower_weights(tower, {.folder = &tensors});
  for (Weight& weight : list.weights) {
    for (const auto& [name, shape] : weight.folder) {
      if (std::optional<Tensor> tensor = checker.take(name, shape)) weight.tensors.push_back(std::move(*tensor));
    }
    if (weight.tensors.size() == weight.folder.size()) tower.weights.push_back(std::move(weight));
  }
  const std::set<std::string> warnings = checker.leave_out(list.left_out);
  checker.finish();
  for (const std::string& warning : warnings) warn(context.on_warning, "{}", warning);
}

const TowerFamily& family_of_mmproj(const Archive& mmproj, const Model& model, const Context& context) {
  const Metadata& metadata = mmproj.metadata;
  const std::string where = printable(context.where);
  if (!llama_quantize::is_mmproj(metadata) || metadata.get<bool>("clip.has_vision_encoder") != true)
    fail<FormatError>("{}: the file holds no vision tower, so it is not the model's mmproj", where);
  // A file that has an audio tower too names the vision tower's type under a key of its own.
  const std::string type = metadata.get<std::string>(kProjectorKey)
                               .value_or(metadata.get<std::string>("clip.vision.projector_type").value_or(""));
  std::vector<std::string_view> known;
  for (const TowerFamily& family : all_tower_families()) {
    known.push_back(family.projector_type);
    if (family.projector_type == type && lists(family.architectures, model.family->architecture) &&
        (family.takes_mmproj == nullptr || family.takes_mmproj(mmproj)))
      return family;
  }
  if (lists(known, type))
    fail<FormatError>("{}: a {} tower does not go with a {} model", where, quote(type), model.family->architecture);
  fail<UnsupportedError>("{}: the projector type {} is unknown; the nearest that tensorferry translates are {}", where,
                         quote(type), nearest_names(type, known));
}

bool is_plain_name(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return std::isalnum(c, std::locale::classic()) || c == '_'; });
}

// Removes all text from a setting, but for the names of classes, activations and sides, and returns whether anything is
// left. Other text could take a local path or a secret into an mmproj, or bring an auto_map with code to run out of
// one.
bool strip_free_text(Json& setting) {
  constexpr std::string_view kEndings[] = {"_type", "_act", "_activation", "_side"};
  if (!is_plain_name(setting.key)) return false;
  if (setting.kind == Json::Kind::kString) {
    const auto ends_key = [&](std::string_view ending) { return setting.key.ends_with(ending); };
    return std::ranges::any_of(kEndings, ends_key) && is_plain_name(setting.text);
  }
  if (setting.items.empty()) return true;
  for (Json& item : std::exchange(setting.items, {})) {
    if (strip_free_text(item)) setting.items.push_back(std::move(item));
  }
  return !setting.items.empty();
}

}  // namespace

void TowerKeys::keep(Keys& keys, std::initializer_list<std::string_view> settings) {
  const std::string_view section = &keys == &vision ? "vision" : &keys == &wrapper ? "wrapper" : "processor";
  const Json* found = kept.find(section);
  Json members = found != nullptr ? *found : json_object();
  for (const std::string_view key : settings) {
    const Json* value = to_gguf() ? keys.config().find(key) : members.find(key);
    if (value == nullptr) continue;
    if (Json setting = *value; strip_free_text(setting))
      to_gguf() ? members.set(key, std::move(setting)) : keys.config().set(key, std::move(setting));
  }
  kept.set(section, std::move(members));
}

bool has_known_tower(const Archive& folder, const Model& model, const Limits& limits) {
  if (model.tower_tensors.empty()) return false;
  const TowerFamily* family = tower_family_of(Config::read(folder.attachments, kConfigFile, limits), model);
  return family != nullptr && family->weights != nullptr;  // A family without weights only says why it is refused.
}

Tower read_tower(const Archive& folder, Model& model, const Context& context) {
  const Config whole = Config::read(folder.attachments, kConfigFile, context.limits);
  if (model.tower_tensors.empty())
    fail<FormatError>("{}: the model has no vision tower; leave out --mmproj", printable(context.where));
  const TowerFamily* family = tower_family_of(whole, model);
  if (family == nullptr) {
    fail<UnsupportedError>("{}: tensorferry does not translate the vision tower of this {}; leave out --mmproj",
                           printable(context.where), quote(whole.text("model_type")));
  }
  Tower tower{Network({whole.part("vision_config"), family->vision}),
              family,
              {whole, family->wrapper},
              {processor_settings(folder, *family, context), family->processor},
              model.config.size("hidden_size")};
  check_image_tokens(folder, *family, context);
  map_tower_keys(tower, Keys(tower, model, context, nullptr, &model.tower_tensors));
  read_tower_weights(model.tower_tensors, tower, context);
  return tower;
}

Tower read_mmproj(const Archive& mmproj, Model& model, const Context& of_model) {
  const Context context{mmproj.files.empty() ? "the mmproj" : mmproj.files[0], of_model.limits, of_model.on_warning,
                        of_model.allow_inexact};
  const TowerFamily& family = family_of_mmproj(mmproj, model, context);
  const Config empty(json_object(), context.where);
  Tower tower{Network({empty, family.vision}),
              &family,
              {empty, family.wrapper},
              {empty, family.processor},
              model.config.size("hidden_size")};
  const uint32_t size = mmproj.metadata.get<uint32_t>("clip.vision.projection_dim").value_or(0);
  if (size != 0 && size != tower.projection_dim) {
    fail<FormatError>("{}: the tower is for a model whose hidden size is {}, and this model's is {}",
                      printable(context.where), size, tower.projection_dim);
  }
  map_tower_keys(tower, Keys(tower, model, context, &mmproj, nullptr));
  read_gguf_weights(mmproj.tensors, list_tower_weights(tower, {.gguf = &mmproj.tensors}), tower, family.model_types[0],
                    context);
  return tower;
}

}  // namespace ferry::models
