// Reads modules.json, and the configs of the modules that it lists. Versions 2 to 6 of sentence-transformers keep the
// classes in different Python modules, so only a type's last word counts.
#include <algorithm>

#include "io/paths.h"
#include "models/hf/modules.h"

namespace ferry::models {
namespace {

// The names that the Transformer module's settings have had, in the order in which they are tried.
constexpr std::string_view kTransformerFiles[] = {kTransformerFile,
                                                  "sentence_roberta_config.json",
                                                  "sentence_distilbert_config.json",
                                                  "sentence_camembert_config.json",
                                                  "sentence_albert_config.json",
                                                  "sentence_xlm-roberta_config.json",
                                                  "sentence_xlnet_config.json"};

Config transformer_settings(std::span<const Attachment> files, const Limits& limits) {
  const auto* found =
      std::ranges::find_if(kTransformerFiles, [&](std::string_view name) { return has_attachment(files, name); });
  return Config::read(files, found != std::end(kTransformerFiles) ? *found : kTransformerFile, limits);
}

// Refuses the arguments that the Transformer module passes to transformers, except those that change no value.
void check_arguments(const Config& arguments, std::string_view name, const Context& context) {
  constexpr std::string_view kHarmless[] = {
      // These tell how the model is loaded.
      "add_pooling_layer", "attn_implementation", "cache_dir", "device_map", "dtype", "local_files_only",
      "logits_to_keep", "low_cpu_mem_usage", "reference_compile", "revision", "token", "torch_dtype",
      "trust_remote_code", "use_cache", "use_fast", "use_safetensors",
      // These tell how a batch is cut and padded.
      "max_length", "model_max_length", "padding", "padding_side", "pad_to_multiple_of", "return_tensors", "truncation",
      "truncation_side"};
  for (const Json& argument : arguments.json().items) {
    if (argument.kind != Json::Kind::kNull && std::ranges::count(kHarmless, argument.key) == 0)
      inexact(context, "the Transformer module has {} among its {}, which the output ignores", quote(argument.key),
              name);
  }
}

void check_transformer(const Config& settings, const Context& context) {
  constexpr std::string_view kTasks[] = {"", "feature-extraction", "sequence-classification", "text-generation",
                                         "any-to-any"};
  if (const std::string task = settings.text("transformer_task"); std::ranges::count(kTasks, task) == 0)
    inexact(context, "llama.cpp cannot do the transformer_task {}", quote(task));
  const Config text = settings.part("modality_config").part("text");
  if (const Json* output = text.find("method_output_name");
      output != nullptr && output->text != "last_hidden_state" && output->text != "logits")
    inexact(context, "llama.cpp does not give the method_output_name {}", printable(output->dump()));
  if (settings.find("query_expansion") != nullptr) inexact(context, "llama.cpp has no query_expansion");
  for (const std::string_view name :
       {"model_args", "model_kwargs", "tokenizer_args", "processor_kwargs", "config_args", "config_kwargs"})
    check_arguments(settings.part(name), name, context);
  for (const std::string_view part : {"common", "text"})
    check_arguments(settings.part("processing_kwargs").part(part), "processing_kwargs", context);
}

std::vector<std::string> pooling_modes_in(const Config& config) {
  constexpr std::string_view kFlagPrefix = "pooling_mode_";
  std::vector<std::string> modes;
  for (const Json& item : config.list("pooling_mode")) modes.push_back(text_of(&item));
  if (!modes.empty()) return modes;
  for (const Json& member : config.json().items) {
    if (!member.key.starts_with(kFlagPrefix) || config.flag(member.key) != true) continue;
    const auto* known = std::ranges::find(kPoolingNames, member.key, &PoolingName::flag);
    modes.push_back(known != std::end(kPoolingNames) ? std::string(known->name)
                                                     : member.key.substr(kFlagPrefix.size()));
  }
  if (modes.empty()) modes.emplace_back("mean");
  return modes;
}

class ModuleReader {
 public:
  ModuleReader(std::span<const Attachment> files, const Context& context) : files_(files), context_(context) {}

  Modules read(const Json& list, const std::string& where) {
    modules_.are_listed = true;
    modules_.transformer = transformer_settings(files_, context_.limits);
    for (const Json& entry : list.items) {
      const Config module(entry, where);
      if (!add(module)) lost_.push_back(module.text("type"));
    }
    if (!lost_.empty()) {
      inexact(context_, "the output has no place for these modules of {}, so its results would differ: {}",
              kModulesFile, quote_some(lost_));
    }
    check_transformer(modules_.transformer, context_);
    if (pooling_) modules_.pooling.mode = pooling_mode(*pooling_);
    return std::move(modules_);
  }

 private:
  // Returns false for a module that llama.cpp lacks, or lacks in this place.
  bool add(const Config& module) {
    constexpr size_t kMostDense = 16;
    const std::string type = module.text("type");
    if (!type.starts_with("sentence_transformers.")) return false;
    const std::string_view kind = std::string_view(type).substr(type.rfind('.') + 1);
    if (kind == "Dropout") return true;
    if (kind == "Transformer") return folder_of(module).empty();
    if (kind == "LogitScore") {
      modules_.logit_score = config_of(module);
    } else if (kind == "Normalize") {
      check_features(config_of(module), kind);
      modules_.pooling.normalizes = true;
    } else if (kind == "Pooling" && !pooling_) {
      if (has_config(module)) pooling_ = config_of(module);
      modules_.pooling.normalizes = false;
    } else if (kind == "Dense" && !modules_.pooling.normalizes && modules_.dense.size() < kMostDense) {
      if (has_config(module)) add_dense(module);
    } else {
      return false;
    }
    return true;
  }

  // A Dense module may come before the pooling. It has the same effect after it, in every form that llama.cpp applies.
  void add_dense(const Config& module) {
    modules_.dense.push_back({folder_of(module), config_of(module)});
    check_features(modules_.dense.back().config, "Dense");
  }

  // Refuses a module that does not replace the latest vectors. Before the pooling, Normalize would scale each token's.
  void check_features(const Config& config, std::string_view kind) const {
    const std::string_view latest = pooling_ || kind == "Normalize" ? kPooledFeature : kTokenFeature;
    for (const std::string_view key : {"module_input_name", "module_output_name"}) {
      if (config.find(key) != nullptr && config.text(key) != latest)
        inexact(context_, "llama.cpp cannot follow the {} {} of a {} module", key, quote(config.text(key)), kind);
    }
  }

  Pooling::Mode pooling_mode(const Config& config) const {
    std::vector<std::string> modes = pooling_modes_in(config);
    // This mode differs from the mean by a factor, which Normalize removes.
    if (modes[0] == "mean_sqrt_len_tokens" && modes.size() == 1 && modules_.pooling.normalizes &&
        modules_.dense.empty())
      modes[0] = "mean";
    const auto* found = std::ranges::find(kPoolingNames, modes[0], &PoolingName::name);
    if (modes.size() != 1 || found == std::end(kPoolingNames)) {
      inexact(context_, "llama.cpp pools by one of mean, cls and lasttoken, and this model by {}", quote_some(modes));
      return Pooling::Mode::kNone;
    }
    if (config.flag("include_prompt") == false && found->mode != Pooling::Mode::kLastToken)
      inexact(context_, "llama.cpp pools over the prompt too, and this model has include_prompt set to false");
    return found->mode;
  }

  // Returns the module's subfolder with a slash, or "" for the model's own folder.
  static std::string folder_of(const Config& module) {
    const std::string path = module.text("path");
    const std::string file = path_inside("", fmt::format("{}/{}", path.empty() ? "." : path, kConfigFile))
                                 .value_or(fmt::format("{}/{}", path, kConfigFile));
    return file.substr(0, file.size() - kConfigFile.size());
  }

  // A module without a subfolder has no settings, since the config.json beside it is the model's.
  Config config_of(const Config& module) const {
    const std::string folder = folder_of(module);
    if (folder.empty()) return {json_object(), module.where()};
    return Config::read(files_, folder + std::string(kConfigFile), context_.limits);
  }

  bool has_config(const Config& module) const {
    const std::string folder = folder_of(module);
    const std::string name = folder + std::string(kConfigFile);
    if (!folder.empty() && has_attachment(files_, name)) return true;
    inexact(context_, "the module {} is not known, since the folder lacks {}, which {} names",
            quote(module.text("type")), quote(folder.empty() ? "its subfolder" : name), kModulesFile);
    return false;
  }

  std::span<const Attachment> files_;
  const Context& context_;
  Modules modules_;
  std::optional<Config> pooling_;
  std::vector<std::string> lost_;
};

}  // namespace

Modules read_modules(std::span<const Attachment> files, const Context& context) {
  const std::shared_ptr<const Source> file = open_attachment(files, kModulesFile);
  if (!file) return {};
  const Json list = parse_json_file(read_whole(*file, context.limits), file->name(), context.limits);
  if (list.kind != Json::Kind::kArray) fail_in(*file, "the JSON is not a list of modules");
  return ModuleReader(files, context).read(list, file->name());
}

}  // namespace ferry::models
