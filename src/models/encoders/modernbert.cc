// ModernBERT. It is an encoder with RoPE, a gated MLP and LayerNorms without biases. Every nth layer, starting with the
// first, is global. The others are local: they attend to a window around each token, and have their own RoPE base.
#include "models/classifier.h"
#include "models/decoder.h"
#include "models/encoders/encoder.h"

namespace ferry::models::modernbert {
namespace {

constexpr std::string_view kEmbedding = "embeddings.tok_embeddings.weight";
constexpr std::string_view kHeads[] = {"head.", "decoder.", "classifier."};
constexpr std::string_view kPeriod = "global_attn_every_n_layers";
constexpr std::string_view kWindowKey = "attention.sliding_window";
constexpr std::string_view kPeriodKey = "attention.sliding_window_pattern";
constexpr std::string_view kLocalBaseKey = "rope.freq_base_swa";

// Returns the n for which layer_types makes every nth layer global.
uint64_t period_of_layer_types(Keys& keys) {
  const std::vector<size_t> kinds = keys.config().layer_kinds("layer_types", {"full_attention", "sliding_attention"});
  uint64_t period = 1;
  while (period < kinds.size() && kinds[period] != 0) ++period;
  for (size_t layer = 0; layer < kinds.size(); ++layer) {
    if ((kinds[layer] == 0) == (layer % period == 0)) continue;
    inexact(keys, "llama.cpp makes every nth layer global, starting with the first, and layer_types has another order");
    break;
  }
  return period;
}

// Both formats give the whole width of the window, of which half lies on each side of a token.
void window_to_gguf(Keys& keys) {
  const Hyperparameters& config = keys.config();
  const uint64_t period = config.has("layer_types") ? period_of_layer_types(keys) : config.size(kPeriod);
  if (period == 1 || config.layers() == 1) return;  // llama.cpp aborts on a window that no layer uses.
  // transformers 5 also takes half of the width, as sliding_window.
  keys.set_count(kWindowKey,
                 config.has("sliding_window") ? 2 * config.size("sliding_window") : config.size("local_attention"));
  keys.set_count(kPeriodKey, period);
}

void window_from_gguf(Keys& keys) {
  keys.ignore({kPeriodKey});
  if (keys.get<uint32_t>(kWindowKey).value_or(0) == 0) return keys.config().set_count(kPeriod, 1);
  keys.size("local_attention", kWindowKey);
  keys.size(kPeriod, kPeriodKey, 3);
}

// llama.cpp scales only the RoPE of the global layers.
void ropes_to_gguf(Keys& keys, uint64_t head_dim) {
  Hyperparameters& config = keys.config();
  const std::string shared_scaling = rope_type(config.all().part("rope_scaling"));
  if (!shared_scaling.empty())
    inexact(keys, "llama.cpp cannot apply the rope_scaling {} to the local layers too", quote(shared_scaling));
  config.set("rope_theta", json_real(config.positive("global_rope_theta")));
  const Rope global = rope_keys(keys, head_dim);
  // In transformers 4, a null gives the local layers the base of the global ones.
  const float local = config.has("local_rope_theta") ? config.positive("local_rope_theta") : global.theta;
  keys.set(kLocalBaseKey, local_base_freq_from_config(config, keys).value_or(local));
}

void ropes_from_gguf(Keys& keys, uint64_t head_dim) {
  Hyperparameters& config = keys.config();
  const Rope global = rope_from_gguf(head_dim, {}, keys);
  config.set("global_rope_theta", json_real(global.theta));
  keys.positive("local_rope_theta", kLocalBaseKey, Rope().theta);
  if (global.scaling == Rope::Scaling::kNone) return;
  config.set("rope_parameters",
             json_object({{"full_attention", rope_scaling_of(global, config)},
                          {"sliding_attention", json_object({{"rope_type", json_text("default")}})}}));
}

// Build 9222 of llama.cpp always applies GELU. Later builds also apply SiLU, if the GGUF names it.
void activation(Keys& keys) {
  constexpr std::string_view kKey = "hidden_activation";
  const std::string name = keys.to_gguf() ? keys.config().text(kKey) : keys.get<std::string>(kKey).value_or("");
  const bool is_silu = name == "silu" || name == "swish" || name == "swiglu";
  if (keys.from_gguf() && (is_silu || name == "reglu"))
    return keys.config().set(kKey, json_text(is_silu ? "silu" : "relu"));
  if (is_silu) keys.set(kKey, name);
  gelu_activation(keys, kKey);
}

void modernbert_keys(Keys& keys) {
  const uint64_t head_dim = encoder_sizes(keys);
  check_head_dim(keys.config(), head_dim);
  keys.size("max_position_embeddings", "context_length");
  keys.positive("norm_eps", "attention.layer_norm_epsilon");
  activation(keys);
  for (const std::string_view key : {"norm_bias", "attention_bias", "mlp_bias"}) keys.fixed_flag(key, false);
  keys.to_gguf() ? window_to_gguf(keys) : window_from_gguf(keys);
  keys.to_gguf() ? ropes_to_gguf(keys, head_dim) : ropes_from_gguf(keys, head_dim);
  whole_rotary_dim(keys, head_dim);
  if (!encoder_head(keys, kHeads)) return;
  keys.fixed("classifier_pooling", {"mean"});
  keys.fixed_flag("classifier_bias", false);
  gelu_activation(keys, "classifier_activation");
}

// `keys` has refused the biases, so they are left out only if the user allows an inexact output.
void leave_out_biases(const Module& model) {
  constexpr std::pair<std::string_view, std::string_view> kBiases[] = {
      {"norm_bias", "norm.bias"},       {"norm_bias", "attn_norm.bias"},      {"norm_bias", "mlp_norm.bias"},
      {"norm_bias", "final_norm.bias"}, {"attention_bias", "attn.Wqkv.bias"}, {"attention_bias", "attn.Wo.bias"},
      {"mlp_bias", "mlp.Wi.bias"},      {"mlp_bias", "mlp.Wo.bias"}};
  for (const auto& [key, part] : kBiases) {
    if (model.config().flag(key)) model.leave_out_all(part, "");
  }
}

void modernbert_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t mlp_size = config.size("intermediate_size");
  encoder_embedding(model, kEmbedding, "decoder.weight");
  model.norm("embeddings.norm", "token_embd_norm", hidden_size);
  model.norm("final_norm", "output_norm", hidden_size);
  for (const Module& layer : model.layers()) {
    if (layer.index() != 0) layer.norm("attn_norm", "attn_norm", hidden_size);
    layer.linear("attn.Wqkv", "attn_qkv", 3 * hidden_size, hidden_size);
    layer.linear("attn.Wo", "attn_output", hidden_size, hidden_size);
    layer.norm("mlp_norm", "ffn_norm", hidden_size);
    layer.linear("mlp.Wi", "ffn_up", 2 * mlp_size, hidden_size);  // The gate lies above the up projection.
    layer.linear("mlp.Wo", "ffn_down", hidden_size, mlp_size);
  }
  leave_out_biases(model);
  leave_out_heads(model, kHeads);
  // Other converters keep the first two parts of a masked language model's head, which are a classifier's too.
  if (!is_classifier(config)) return model.root().child("head.", "cls.").leave_out("");
  model.root().linear("head.dense", "cls", hidden_size, hidden_size);
  model.root().norm("head.norm", "cls.norm", hidden_size);
  classifier_output(model.root(), "classifier", true);
}

void finish_folder(TensorList& tensors, Json& config) {
  unwrap_bare_encoder(tensors, config);
  // transformers' defaults for these two are the ids in the released vocabulary.
  for (const auto& [own, usual] :
       {std::pair("cls_token_id", "bos_token_id"), std::pair("sep_token_id", "eos_token_id")}) {
    if (const Json* id = config.find(usual)) config.set(own, *id);
  }
}

}  // namespace

std::vector<Family> families() {
  return {
      {.model_types = {"modernbert"},
       .classes = {"ModernBertModel", "ModernBertForSequenceClassification", "ModernBertForMaskedLM",
                   "ModernBertForTokenClassification", "ModernBertForQuestionAnswering", "ModernBertForMultipleChoice"},
       .architecture = "modern-bert",
       .tokenizer_class = "PreTrainedTokenizerFast",
       .defaults = R"({"vocab_size": 50368, "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22,
               "num_attention_heads": 12, "hidden_activation": "gelu", "max_position_embeddings": 8192,
               "norm_eps": 1e-5, "local_attention": 128, "global_attn_every_n_layers": 3, "global_rope_theta": 160000.0,
               "local_rope_theta": 10000.0, "classifier_pooling": "cls", "classifier_activation": "gelu",
               "tie_word_embeddings": true})",
       .generates = false,
       .embedding = kEmbedding,
       .keys = modernbert_keys,
       .weights = modernbert_weights,
       .finish_folder = finish_folder}};
}

}  // namespace ferry::models::modernbert
