#include "models/hf/transformers.h"

#include <algorithm>

#include "base/text.h"
#include "encodings/folded.h"

namespace ferry::transformers {
namespace {

constexpr std::string_view kWeight = ".weight";
constexpr std::string_view kExperts = ".experts.";

constexpr std::string_view kTables[] = {"wte", "wpe", "shared", "relative_attention_bias", "codebook", "tokens"};
constexpr std::string_view kHeads[] = {
    "lm_head",           "head",       "embed_out", "output_layer", "output_projection", "vocab_projector",
    "generator_lm_head", "classifier", "score",     "qa_outputs",   "pre_classifier",
};
// These names mean a head only at the top level: "output" is a head, but "attention.output" is not.
constexpr std::string_view kBareHeads[] = {"output", "proj_out", "decoder"};
// These heads may be missing from the file, since they share the embedding's weight or are created for another task.
constexpr std::string_view kUsualHeads[] = {"lm_head", "score", "classifier", "qa_outputs"};
// Each row has a substring of a tensor's name that identifies a family of models, and the name of that family's head.
constexpr std::pair<std::string_view, std::string_view> kOtherHeads[] = {
    {"predictions.", "predictions.decoder"},
    {"word_embeddings.", "pooler.dense"},
    {"embed_in.", "embed_out"},
    {"generator_", "generator_lm_head"},
    {"biogpt.", "output_projection"},
    {"vocab_", "vocab_projector"},
    {"encoder.conv1.", "proj_out"},
    {"lm_loss.", "lm_loss"},
    {"pred_layer.", "pred_layer.proj"},
    {"mlm_score.", "mlm_score.decoder"},
};
// Layers that transformers does not quantize: routers, and layers whose weight the model's code reads directly.
constexpr std::string_view kNotSwapped[] = {"gate", "router", "shared_expert_gate", "weights_proj"};

constexpr std::string_view kConv1dModels[] = {"gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"};
constexpr std::string_view kConv1dLayers[] = {"c_attn", "q_attn", "c_proj", "c_fc"};
constexpr std::string_view kFalconModels[] = {"falcon", "refinedweb", "refinedwebmodel"};
constexpr std::string_view kLlama4Models[] = {"llama4", "llama4_text"};
// Matrices that only look like the weights of linear layers: embeddings with unusual names, layers of a class that
// transformers does not replace, and layers whose weight or dtype the model's code reads directly. Each row has the
// start of a model_type (empty for any), and the last word of the module's name.
constexpr std::pair<std::string_view, std::string_view> kSpecialLayers[] = {
    {"", "dt_proj"},
    {"", "global_relative_attention_bias"},
    {"", "hq_token"},
    {"", "iou_token"},
    {"", "mask_tokens"},
    {"", "obj_score_token"},
    {"", "presence_token"},
    {"", "project_q"},
    {"", "queries_features"},
    {"", "query_feat"},
    {"blip-2", "text_projection"},
    {"blip-2", "vision_projection"},
    {"ctrl", "w"},
    {"dab-detr", "patterns"},
    {"deepseek_ocr2", "query_1024_resolution"},
    {"deepseek_ocr2", "query_768_resolution"},
    {"deepseek_v4", "o_a_proj"},
    {"eomt", "query"},
    {"gemma3n", "correction_coefs"},
    {"gemma3n", "prediction_coefs"},
    {"grounding-dino", "reference_points"},
    {"layoutlmv", "rel_pos_bias"},
    {"layoutlmv", "rel_pos_x_bias"},
    {"layoutlmv", "rel_pos_y_bias"},
    {"oneformer", "prompt_ctx"},
    {"phi4_multimodal", "bias_values"},
    {"qwen2_5_omni", "audio_bos_eos_token"},
    {"reformer", "query_key"},
    {"reformer", "value"},
    {"rwkv", "output"},
    {"rwkv", "value"},
    {"sam3", "reference_points"},
    {"videomt", "query"},
    {"wavlm", "k_proj"},
    {"wavlm", "out_proj"},
    {"wavlm", "q_proj"},
    {"wavlm", "v_proj"},
};
// These models cast the input of "wo" to the dtype of its weight, so "wo" must stay a float.
constexpr std::string_view kT5Models[] = {
    "t5", "mt5", "umt5", "longt5", "pop2piano", "udop", "switch_transformers", "pix2struct", "kosmos-2.5",
};

std::string_view module_of(std::string_view name) {
  return name.ends_with(kWeight) ? name.substr(0, name.size() - kWeight.size()) : name;
}

std::string_view last_word(std::string_view module) { return module.substr(module.rfind('.') + 1); }

bool is_among(std::string_view word, std::span<const std::string_view> words) {
  return std::ranges::count(words, word) != 0;
}

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool is_matrix(const Tensor& tensor) { return tensor.shape().size() == 2 && tensor.name().ends_with(kWeight); }

}  // namespace

bool is_embedding_norm_or_head(std::string_view name) {
  const std::string module = lower_case(module_of(name));
  const std::string_view word = last_word(module);
  return contains(module, "emb") || contains(word, "norm") || word == "ln" || word.starts_with("ln_") ||
         is_among(word, kTables) || is_among(word, kHeads) || is_among(module, kBareHeads) ||
         contains(module, "lm_head") || module.ends_with("pooler.dense") || module.ends_with("predictions.decoder");
}

Model::Model(const Json& config) {
  const auto note = [&](const Json& part) {
    if (const Json* type = part.find("model_type")) types_.insert(lower_case(type->text));
    if (const Json* size = part.find("vocab_size")) vocabulary_sizes_.insert(size->as_unsigned().value_or(0));
  };
  note(config);
  std::ranges::for_each(config.items, note);
}

bool Model::is_linear(const Tensor& tensor) const {
  const std::string& name = tensor.name();
  if (!is_matrix(tensor) || is_embedding_norm_or_head(name) || contains(name, kExperts)) return false;
  const std::string_view module = module_of(name);
  const std::string_view word = last_word(module);
  const bool in_a_block = std::ranges::any_of(module, is_digit);
  if (has_special_layer(word) || module.ends_with("predictions.dense") ||
      (word == "kernel" && contains(module, "tdnn.")))
    return false;
  return !is_among(word, kNotSwapped) && !contains(module, ".router.") && !(word == "wo" && is_any_of(kT5Models)) &&
         (in_a_block || !vocabulary_sizes_.contains(tensor.shape()[0]));
}

bool is_expert(const Tensor& tensor) { return is_matrix(tensor) && contains(tensor.name(), kExperts); }

bool is_stack_of_experts(const Tensor& tensor) {
  return tensor.shape().size() == 3 && (contains(tensor.name(), kExperts) || contains(tensor.name(), "moe."));
}

std::string_view Model::obstacle_to(Encoding type) const {
  if (is_any_of(kFalconModels)) return "it does not replace Falcon's linear layers, which are of a class of their own";
  if (type == kNf4 && is_any_of(kLlama4Models)) return "it expects Llama 4's experts in another layout";
  return "";
}

bool Model::has_special_layer(std::string_view word) const {
  return std::ranges::any_of(kSpecialLayers, [&](const auto& layer) {
    const auto is_its_model = [&](const std::string& type) { return type.starts_with(layer.first); };
    return word == layer.second && (layer.first.empty() || std::ranges::any_of(types_, is_its_model));
  });
}

bool Model::is_any_of(std::span<const std::string_view> types) const {
  return std::ranges::any_of(types, [&](std::string_view type) { return types_.contains(std::string(type)); });
}

bool Model::is_conv1d(std::string_view name) const {
  return name.ends_with(kWeight) && is_among(last_word(module_of(name)), kConv1dLayers) && is_any_of(kConv1dModels);
}

PlainModules::PlainModules(std::span<const Tensor> plain_tensors) {
  for (const std::string_view head : kUsualHeads) modules_.emplace(head);
  for (const Tensor& tensor : plain_tensors) {
    const std::string& name = tensor.name();
    for (const auto& [sign, head] : kOtherHeads) {
      if (contains(name, sign)) modules_.emplace(head);
    }
    if (name == "decoder.bias") modules_.emplace("decoder");
    if (const size_t at = name.find(kExperts); at != std::string::npos && tensor.shape().size() >= 2) {
      modules_.insert(name.substr(0, at + kExperts.size() - 1));
    } else if (is_matrix(tensor)) {
      modules_.emplace(module_of(name));
    } else if (name.ends_with(".in_proj_weight")) {  // PyTorch's MultiheadAttention reads out_proj.weight directly.
      modules_.insert(name.substr(0, name.rfind('.')) + ".out_proj");
    }
  }
  for (const std::string& module : modules_) lengths_.insert(module.size());
}

bool PlainModules::covers(std::string_view name) const {
  const std::string_view module = module_of(name);
  return std::any_of(lengths_.begin(), lengths_.upper_bound(module.size()), [&](size_t length) {
    return modules_.contains(module.substr(0, length)) || modules_.contains(module.substr(module.size() - length));
  });
}

}  // namespace ferry::transformers
