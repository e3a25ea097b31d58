// Reads a Hugging Face folder into a Model. config.json selects the recipe and gives the hyperparameters, and each
// weight that the recipe lists is then looked up in the checkpoint and checked against its expected shape.
#include <algorithm>

#include "base/fail.h"
#include "encodings/spec.h"
#include "models/weight_checker.h"
#include "tensor/values.h"

namespace ferry::models {
namespace {

bool suits(const Recipe& recipe, const FolderChoice& choice) {
  return !choice.for_gemma_cpp || !recipe.gemma_cpp_models.empty();
}

[[noreturn]] void refuse_architecture(const Config& config, const std::string& name, const FolderChoice& choice) {
  std::string known;
  for (const Recipe& recipe : all_recipes()) {
    if (suits(recipe, choice)) known += fmt::format("{}{}", known.empty() ? "" : ", ", recipe.classes[0]);
  }
  const std::string fault = name.empty() ? "it names no architecture"
                                         : fmt::format("the architecture {} is {}", quote(name),
                                                       choice.for_gemma_cpp ? "none that gemma.cpp runs" : "unknown");
  fail<UnsupportedError>("{}: {}; tensorferry translates {}. Add --raw to move the tensors as they are",
                         printable(config.where()), fault, known);
}

const Recipe& find_recipe(const Config& config, const FolderChoice& choice, const Context& context) {
  const std::span<const Json> classes = config.list("architectures");
  const std::string type = text_of(config.find("model_type"));
  const auto has_type = [&](const Recipe& recipe) {
    return type == recipe.model_type || type + "_text" == recipe.model_type;
  };
  const auto has_class = [&](const Recipe& recipe) {
    return std::ranges::count(recipe.classes, trimmed(classes[0].text)) != 0;
  };
  const std::span<const Recipe> recipes = all_recipes();
  const auto by_type = std::ranges::find_if(recipes, has_type);
  const auto by_class = classes.empty() ? by_type : std::ranges::find_if(recipes, has_class);
  // As in transformers, model_type wins over the model class that "architectures" names.
  const auto found = by_type != recipes.end() ? by_type : by_class;
  if (by_class == recipes.end() || !suits(*found, choice))
    refuse_architecture(config, classes.empty() ? type : classes[0].text, choice);
  if (by_type == recipes.end() && !type.empty())
    inexact(context, "the model_type {} is unknown, and may compute something else than a plain {}", quote(type),
            by_class->classes[0]);
  return *found;
}

void read_keys(const Recipe& recipe, const Config& config, Hyperparameters& hparams) {
  for (const Key& key : keys_of(recipe)) {
    const auto read = [&]<class T>(T Hyperparameters::*field) {
      if constexpr (std::is_integral_v<T>) {
        hparams.*field = config.count(key.config).value_or(0);
      } else {
        hparams.*field = config.real(key.config).value_or(0);
      }
      if (hparams.*field <= 0 && (!key.gguf_default || config.find(key.config) != nullptr))
        config.refuse(key.config, "above 0");
    };
    std::visit(read, key.field);
  }
  for (const Weight& weight : recipe.layer) {
    if (!weight.only_if.empty() && config.flag(weight.only_if) == true) hparams.enabled_flags.insert(weight.only_if);
  }
}

// Finds the sliding layers, from "layer_types" or else from the older keys of Gemma and Qwen.
void read_windows(const Recipe& recipe, const Config& config, Hyperparameters& hparams) {
  hparams.is_sliding.assign(hparams.num_hidden_layers, false);
  if (config.flag("use_sliding_window") != false) hparams.sliding_window = config.count("sliding_window").value_or(0);
  if (hparams.sliding_window == 0) return;
  if (const std::span<const Json> types = config.list("layer_types"); !types.empty()) {
    for (size_t i = 0; i < types.size(); ++i) {
      const std::string type = text_of(&types[i]);
      if (types.size() != hparams.num_hidden_layers || (type != "sliding_attention" && type != "full_attention"))
        config.refuse("layer_types",
                      fmt::format("sliding_attention or full_attention, {} times", hparams.num_hidden_layers));
      hparams.is_sliding[i] = type == "sliding_attention";
    }
    return;
  }
  hparams.is_sliding = sliding_layers(hparams.num_hidden_layers,
                                      config.count("sliding_window_pattern").value_or(recipe.sliding_window_pattern));
  std::fill_n(hparams.is_sliding.begin(),
              std::min(hparams.num_hidden_layers, config.count("max_window_layers").value_or(0)), false);
}

// Refuses a model with remote code, which replaces transformers' implementation and may compute anything.
void check_remote_code(const Config& config, const Recipe& recipe, const Context& context) {
  const Config classes = config.part("auto_map");
  for (const std::string_view key : {"AutoModelForCausalLM", "AutoModel"}) {
    if (const Json* name = classes.find(key)) {
      return inexact(context, "the config's auto_map names the model's own code, {}, and the output runs as a plain {}",
                     quote(name->text), recipe.classes[0]);
    }
  }
}

void check_fixed_settings(const Recipe& recipe, const Config& config, const Context& context) {
  for (const auto& [key, values] : recipe.fixed_settings) {
    const Json* value = config.find(key);
    if (value != nullptr && std::ranges::count(values, text_of(value)) == 0)
      inexact(context, "the output cannot hold the {} {}, and runs with {}", key, quote(value->text), values[0]);
  }
  // Granite differs from Llama only in these multipliers.
  for (const std::string_view key : {"embedding_multiplier", "residual_multiplier", "logits_scaling"}) {
    if (config.real(key).value_or(1) != 1) inexact(context, "the output cannot hold the config's {}", key);
  }
  for (const std::string_view key : {"attention_multiplier", "per_layer_config"}) {
    const Json* value = config.find(key);
    if (value != nullptr && !(value->text.empty() && value->items.empty()))
      inexact(context, "the output cannot hold the config's {}", key);
  }
}

// A bare model, such as LlamaModel, gives hidden states and has no head.
bool is_bare(const Config& config) {
  const std::span<const Json> classes = config.list("architectures");
  return !classes.empty() && trimmed(classes[0].text).ends_with("Model");
}

// Takes the weights of a recipe from a checkpoint.
class WeightReader {
 public:
  WeightReader(const TensorList& tensors, Model& model, const Config& config, const Context& context)
      : tensors_(tensors),
        model_(model),
        context_(context),
        checker_(tensors, *model.recipe, context),
        prefix_(body_prefix(tensors)),
        is_tied_(config.flag("tie_word_embeddings") == true) {
    for (const Tensor& tensor : tensors) {
      if (is_head(tensor.name())) head_ = &tensor;
    }
    const auto is_bias = [](const Weight& weight) { return weight.folder.ends_with(".bias"); };
    if (config.flag("attention_bias") == true && std::ranges::none_of(model.recipe->layer, is_bias))
      checker_.add_hint("the runtimes have no attention_bias for this family");
  }

  void read() {
    for_each_parameter(*model_.recipe, model_.hparams, [&](Parameter parameter) {
      if (parameter.weight->folder != kHead) read_parameter(std::move(parameter));
    });
    read_head();
    bool has_vision = false;
    for (const Tensor& tensor : tensors_) {
      const std::string& name = tensor.name();
      has_vision = has_vision || is_vision_tensor(name);
      if ((is_vision_tensor(name) && context_.unmatched == nullptr) || name.find("rotary_emb.") != std::string::npos ||
          is_unused_zero_bias(tensor))
        checker_.ignore(name);
    }
    checker_.finish();
    if (has_vision) warn(context_.on_warning, "only the text model is converted, and not the vision tower");
  }

 private:
  // AutoGPTQ saves a bias of zeros for each quantized layer that has none.
  bool is_unused_zero_bias(const Tensor& tensor) const {
    constexpr std::string_view kBias = ".bias";
    const std::string& name = tensor.name();
    if (!name.ends_with(kBias) || checker_.has_taken(name) || !is_floating(tensor.encoding())) return false;
    const Tensor* weight = tensors_.find(name.substr(0, name.size() - kBias.size()) + ".weight");
    return weight != nullptr && checker_.has_taken(weight->name()) && !weight->shape().empty() &&
           tensor.shape() == Shape{weight->shape()[0]} &&
           std::ranges::all_of(tensor.to_vector<float>(), [](float value) { return value == 0; });
  }

  void read_parameter(Parameter parameter) {
    const size_t count = parameter.tensors_needed(model_.hparams);
    for (uint32_t expert = 0; expert < count; ++expert) {
      std::string name = prefix_ + parameter.folder_name(expert).substr(kBody.size());
      // safetensors stores only one of two tied tensors, so the embedding may be stored under the head's name.
      if (model_.parameters.empty() && is_tied_ && head_ != nullptr && tensors_.find(name) == nullptr)
        name = std::exchange(head_, nullptr)->name();
      if (auto tensor = checker_.take(name, shape_of(*parameter.weight, model_.hparams)))
        parameter.tensors.push_back(*tensor);
    }
    model_.parameters.push_back(std::move(parameter));
  }

  // Adds the head to the model, unless the embedding serves as the head.
  void read_head() {
    const std::vector<Tensor>& embedding = model_.parameters[0].tensors;
    const auto row = std::ranges::find(model_.recipe->outer, kHead, &Weight::folder);
    const bool has_row = row != model_.recipe->outer.end();
    if (head_ == nullptr && (is_tied_ || prefix_.empty() || !has_row || !model_.generates)) {
      if (!is_tied_ && model_.generates)
        inexact(context_, "there is no {}, so the embedding would serve as the head, to which it is not tied", kHead);
      return;
    }
    if (head_ == nullptr) checker_.add_hint("if the embedding is the head too, set tie_word_embeddings to true");
    const std::optional<Tensor> head = checker_.take(head_ != nullptr ? head_->name() : std::string(kHead),
                                                     shape_of(*model_.parameters[0].weight, model_.hparams));
    if (!head || embedding.empty() || ((is_tied_ || !has_row) && same_values(*head, embedding[0]))) return;
    if (!has_row) {
      fail<UnsupportedError>(
          "{}: {} differs from the embedding, which is the only head that a {} model has in GGUF and SBS; to use that, "
          "add --exclude {}",
          printable(context_.where), quote(head->name()), model_.recipe->model_type, quote(head->name()));
    }
    if (is_tied_)
      warn(context_.on_warning, "the config ties the head to the embedding, but {} has other values, and is kept",
           quote(head->name()));
    model_.parameters.push_back({&*row, std::nullopt, {*head}});
  }

  const TensorList& tensors_;
  Model& model_;
  const Context& context_;
  WeightChecker checker_;
  std::string prefix_;
  bool is_tied_;
  const Tensor* head_ = nullptr;
};

Metadata read_sampling(const Config& generation) {
  Metadata sampling;
  for (const auto& [key, gguf] : kSamplingKeys) {
    const bool applies = generation.flag("do_sample") != false || key == "repetition_penalty";
    const std::optional<float> value = applies ? generation.real(key) : std::nullopt;
    if (value)
      sampling.set(std::string(gguf),
                   key == "top_k" ? Value(static_cast<int32_t>(std::clamp(*value, -1.0F, 1e9F))) : Value(*value));
  }
  return sampling;
}

}  // namespace

Model read_folder(const Archive& source, const FolderChoice& choice, const Context& context) {
  const Config whole = Config::read(source.attachments, kConfigFile, context.limits);
  const Recipe& recipe = find_recipe(whole, choice, context);
  const Leniency leniency = Leniency::of(context);
  check_remote_code(whole, recipe, context);
  Config config = whole.part("text_config");
  config.add_defaults(whole.json());
  config.add_defaults(parse_json(recipe.defaults, recipe.model_type, {}));

  Model model;
  model.recipe = &recipe;
  Hyperparameters& hparams = model.hparams;
  read_keys(recipe, config, hparams);
  complete_sizes(hparams, context);
  hparams.is_causal = config.flag("is_causal") != false;
  model.pooling = pooling_from_folder(source.attachments, context.limits, leniency);
  model.generates = !is_bare(whole) && model.pooling.mode == Pooling::Mode::kNone;
  const TensorList tensors =
      recipe.normalize_tensors != nullptr ? recipe.normalize_tensors(source.tensors, hparams) : source.tensors;
  WeightReader(tensors, model, config, context).read();

  hparams.rope = rope_from_config(config, hparams.head_dim, hparams.max_position_embeddings, leniency);
  if (recipe.has_local_rope) {
    hparams.rope_local_base_freq = local_base_freq_from_config(config, leniency).value_or(hparams.rope_local_base_freq);
    if (hparams.rope_local_base_freq == 0) config.refuse("rope_local_base_freq", "above 0");
  }
  read_windows(recipe, config, hparams);  // transformers' KV cache applies a sliding_window in any family.
  if (recipe.layers_of_27b != 0) hparams.query_pre_attn_scalar = config.real("query_pre_attn_scalar").value_or(0);
  check_fixed_settings(recipe, config, context);
  model.sampling = read_sampling(Config::read(source.attachments, kGenerationFile, context.limits));
  if (choice.with_tokenizer) {
    if (!tokenizers::has_tokenizer(source.attachments)) {
      fail<FormatError>(
          "{}: the folder has no {} or {}; copy the model's tokenizer into it, or go without one with --metadata "
          "{}=none",
          printable(context.where), tokenizers::kJsonFile, tokenizers::kSentencePieceFile, tokenizers::kModelKey);
    }
    model.tokenizer =
        tokenizers::read_folder({source.attachments, config, hparams.vocab_size, recipe.tokenizer_class,
                                 choice.pre_tokenizer, context.limits, context.on_warning, context.allow_inexact});
  }
  return model;
}

}  // namespace ferry::models
