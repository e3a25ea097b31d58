// Writes a Model as the tensors, configs and tokenizer files of a Hugging Face folder.
#include <algorithm>

#include "models/model.h"
#include "tensor/values.h"

namespace ferry::models {
namespace {

// Returns bf16 or f16 if all matrices except the routers have that type, and otherwise f32.
DType type_of_matrices(const Model& model) {
  std::set<DType> types;
  for (const Parameter& parameter : model.parameters) {
    const std::vector<Axis>& shape = parameter.weight->shape;
    if (shape.size() > 1 && shape[0] != kNumExperts) types.insert(parameter.tensors[0].dtype());
  }
  const DType first = *types.begin();
  return types.size() == 1 && (first == DType::kBF16 || first == DType::kF16) ? first : DType::kF32;
}

// Casts an f32 tensor to `dtype` if no value changes. This undoes GGUF's widening of norms, biases and routers.
Tensor narrowed_if_exact(const Tensor& tensor, DType dtype) {
  if (tensor.encoding() != DType::kF32 || dtype == DType::kF32) return tensor;
  const auto bytes = std::make_shared<std::vector<std::byte>>(Encoding(dtype).nbytes(tensor.size()));
  tensor.read(dtype, *bytes);
  const Tensor narrowed = Tensor::from_bytes(tensor.name(), dtype, tensor.shape(), *bytes, bytes);
  return same_values(tensor, narrowed) ? narrowed : tensor;
}

void add_token_ids(const Model& model, bool all_stops, Json& config) {
  using enum tokenizers::Role;
  for (const tokenizers::Role role : {kBos, kEos, kPad}) {
    const bool has_id = model.tokenizer && model.tokenizer->ids[role];
    Json value = has_id ? json_integer(*model.tokenizer->ids[role]) : Json();
    if (role == kEos && has_id && all_stops && !model.tokenizer->other_eos_ids.empty()) {
      value = json_array({value});
      for (const uint32_t id : model.tokenizer->other_eos_ids) value.items.push_back(json_integer(id));
    }
    config.set(fmt::format("{}_token_id", tokenizers::kRoleNames[role].folder), std::move(value));
  }
}

void add_windows(const Hyperparameters& hparams, Json& config) {
  Json types = json_array();
  for (const bool slides : hparams.is_sliding)
    types.items.push_back(json_text(slides ? "sliding_attention" : "full_attention"));
  config.set("sliding_window", json_integer(hparams.sliding_window));
  config.set("layer_types", std::move(types));
  // transformers before 4.53 reads this key instead of layer_types.
  if (const std::optional<uint32_t> period = period_of(hparams.is_sliding))
    config.set("sliding_window_pattern", json_integer(*period));
}

Json config_of(const Model& model, DType dtype) {
  const Recipe& recipe = *model.recipe;
  const Hyperparameters& hparams = model.hparams;
  Json config = json_object(
      {{"architectures", json_array({json_text(recipe.classes[0])})}, {"model_type", json_text(recipe.model_type)}});
  for (const Key& key : keys_of(recipe)) {
    const auto write = [&]<class T>(T Hyperparameters::*field) {
      if constexpr (std::is_integral_v<T>) {
        config.set(key.config, json_integer(hparams.*field));
      } else {
        config.set(key.config, hparams.*field == 0 ? Json() : json_real(hparams.*field));
      }
    };
    std::visit(write, key.field);
  }
  config.set(recipe.fixed_settings[0].key, json_text(recipe.fixed_settings[0].values[0]));
  for (const Weight& weight : recipe.layer) {
    if (!weight.only_if.empty()) config.set(weight.only_if, json_flag(hparams.enabled_flags.contains(weight.only_if)));
  }
  rope_to_config(hparams.rope, hparams.max_position_embeddings, config);
  if (!hparams.is_causal) config.set("is_causal", json_flag(false));
  if (recipe.has_sliding_window) config.set("sliding_window", Json());
  if (recipe.sliding_window_pattern != 0) add_windows(hparams, config);
  if (hparams.query_pre_attn_scalar != 0)
    config.set("query_pre_attn_scalar", json_integer(static_cast<int64_t>(hparams.query_pre_attn_scalar)));
  config.set("tie_word_embeddings", json_flag(!model.has_head()));
  add_token_ids(model, false, config);
  for (const std::string_view key : kDtypeKeys)
    config.set(key, json_text(torch_name(dtype == DType::kBF16 || dtype == DType::kF16 ? dtype : DType::kF32)));
  return config;
}

Json generation_of(const Model& model) {
  Json generation = json_object();
  add_token_ids(model, true, generation);
  for (const auto& [key, gguf] : kSamplingKeys) {
    const std::optional<float> value = model.sampling.get<float>(gguf);
    if (!value || !(*value >= 0 && *value < 1e9F)) continue;
    generation.set(key, key == "top_k" ? json_integer(static_cast<int64_t>(*value)) : json_real(*value));
    if (key != "repetition_penalty")
      generation.set("do_sample", json_flag(model.sampling.get<float>("general.sampling.temp") != 0.0F));
  }
  return generation;
}

}  // namespace

Archive write_folder(const Model& model) {
  Archive folder;
  const DType dtype = type_of_matrices(model);
  for (const Parameter& parameter : model.parameters) {
    for (uint32_t expert = 0; expert < parameter.tensors.size(); ++expert)
      folder.tensors.add(narrowed_if_exact(parameter.tensors[expert], dtype).renamed(parameter.folder_name(expert)));
  }
  if (model.tokenizer)
    folder.attachments = tokenizers::write_folder(*model.tokenizer, model.hparams.max_position_embeddings);
  folder.attachments.push_back(json_attachment(kConfigFile, config_of(model, dtype)));
  folder.attachments.push_back(json_attachment(kGenerationFile, generation_of(model)));
  std::ranges::move(pooling_to_folder(model.pooling, model.hparams.hidden_size),
                    std::back_inserter(folder.attachments));
  return folder;
}

}  // namespace ferry::models
