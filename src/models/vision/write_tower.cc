// Writes a Tower as an mmproj, or together with its language model as a Hugging Face folder.
#include <algorithm>

#include "models/vision/files.h"
#include "models/vision/tower.h"

namespace ferry::models {
namespace {

// Removes a JSON file from the folder's attachments, and returns its contents.
Json take_json(Archive& folder, std::string_view name, const Limits& limits) {
  Json contents = Config::read(folder.attachments, name, limits).json();
  std::erase_if(folder.attachments, [&](const Attachment& file) { return file.name == name; });
  return contents;
}

Json joined(Json first, const Json& second) {
  for (const Json& member : second.items) first.set(member.key, member);
  return first;
}

Json wrapper_config(const Tower& tower, Json text_config) {
  const TowerFamily& family = *tower.family;
  Json config = joined(json_object({{"architectures", json_array({json_text(family.model_class)})},
                                    {"model_type", json_text(family.model_types[0])}}),
                       tower.wrapper.stated());
  for (const std::string_view key : {std::string_view("tie_word_embeddings"), kDtypeKeys[0], kDtypeKeys[1]})
    config.set(key, *text_config.find(key));
  std::erase_if(text_config.items, [](const Json& member) { return member.key == "architectures"; });
  config.set("text_config", std::move(text_config));
  config.set("vision_config",
             joined(json_object({{"model_type", json_text(family.vision_types[0])}}), tower.config.stated()));
  return config;
}

// The image processor and the processor around it each take the settings that they know from their file.
void add_processor_files(const Tower& tower, Archive& folder) {
  const TowerFamily& family = *tower.family;
  Json settings =
      joined(json_object({{"processor_class", json_text(family.processor_class)}}), tower.processor.stated());
  // The video processor has a file of its own.
  std::erase_if(settings.items, [](const Json& member) { return member.key == kVideoProcessor; });
  folder.attachments.push_back(json_attachment(kProcessorFile, settings));
  settings.set("image_processor_type", json_text(family.image_processor_class));
  folder.attachments.push_back(json_attachment(kImageProcessorFile, settings));
}

// A processor asks the tokenizer for its tokens by name, and reads the chat template from a file of its own.
void prepare_tokenizer(const Tower& tower, const tokenizers::Tokenizer& tokenizer, Archive& folder,
                       const Limits& limits) {
  Json named = json_object();
  for (const ImageToken& token : tower.family->tokens) {
    if (token.name.empty()) continue;
    // Many GGUFs of Gemma 3 end just before the picture's token. transformers gives a named token the next free id.
    const bool is_next = integer_of(tower.wrapper.find(token.id_key)) == std::ssize(tokenizer.tokens);
    if (is_next || tokenizer.find(token.text)) named.set(token.name, json_text(token.text));
  }
  Json settings = take_json(folder, tokenizers::kSettingsFile, limits);
  if (!named.items.empty()) settings.set("extra_special_tokens", std::move(named));
  folder.attachments.push_back(json_attachment(tokenizers::kSettingsFile, settings));
  const auto main = std::ranges::find(tokenizer.templates, "default", &tokenizers::ChatTemplate::name);
  if (main != tokenizer.templates.end())
    folder.attachments.push_back(
        json_attachment("chat_template.json", json_object({{"chat_template", json_text(main->text)}})));
}

}  // namespace

Archive write_mmproj(const Tower& tower, const Model& model) {
  Archive file;
  Metadata& metadata = file.metadata;
  metadata.set("general.architecture", std::string("clip"));
  metadata.set("general.type", std::string("mmproj"));
  metadata.set("general.name", model.name.empty() ? std::string(tower.family->model_types[0]) : model.name);
  for (const auto& [key, value] : model.about) metadata.set(key, value);
  metadata.set("clip.has_vision_encoder", true);
  // llama.cpp would take this key for the type of both towers, so two towers name their types under their own prefixes.
  if (!model.has_audio_tower) metadata.set(kProjectorKey, std::string(tower.family->projector_type));
  for (const auto& [key, value] : tower.keys) metadata.set(key, value);
  add_to_gguf(tower, file);
  return file;
}

Archive write_folder(const Tower& tower, const Model& model, const Limits& limits) {
  const TowerFamily& family = *tower.family;
  const std::string_view body = model.family->body;
  Archive folder = write_folder(model);
  for (const Tensor& tensor : std::exchange(folder.tensors, {})) {
    const std::string& name = tensor.name();
    folder.tensors.add(tensor.renamed(name.starts_with(body) ? std::string(family.text_body) + name.substr(body.size())
                                                             : std::string(family.text_root) + name));
  }
  add_to_folder(tower, folder.tensors);
  add_processor_files(tower, folder);
  if (model.tokenizer) prepare_tokenizer(tower, *model.tokenizer, folder, limits);
  Json config = wrapper_config(tower, take_json(folder, kConfigFile, limits));
  if (family.finish_folder != nullptr) family.finish_folder(tower, folder, config);
  folder.attachments.push_back(json_attachment(kConfigFile, config));
  return folder;
}

}  // namespace ferry::models
