// GPT-2. It has learned positions instead of RoPE, and its norms and linear layers all have biases.
#include "models/decoder.h"

namespace ferry::models::gpt2 {
namespace {

void head_keys(Keys& keys) {
  const uint64_t hidden_size = keys.config().size("hidden_size");
  const uint64_t heads = keys.size("num_attention_heads", "attention.head_count");
  keys.config().require(hidden_size % heads == 0,
                        fmt::format("a hidden size of {}, which is no multiple of its {} heads", hidden_size, heads));
  keys.derived("attention.head_count_kv", heads);
  keys.derived("attention.key_length", hidden_size / heads);
  keys.derived("attention.value_length", hidden_size / heads);
}

void gpt2_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  model_sizes(keys);
  if (keys.to_gguf() && !config.has("n_inner")) config.set_count("n_inner", 4 * config.size("hidden_size"));
  keys.size("n_inner", "feed_forward_length");
  head_keys(keys);
  keys.positive("layer_norm_epsilon", "attention.layer_norm_epsilon");
  vocabulary_size(keys);
  keys.fixed("activation_function",
             {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"});
  keys.fixed_flag("scale_attn_weights", true);
  keys.fixed_flag("scale_attn_by_inverse_layer_idx", false);
  keys.fixed_flag("add_cross_attention", false);
  // transformers' KV cache would apply a window. The context cannot be cut to it, since each position has a weight.
  keys.fixed_empty("sliding_window");
  keys.ignore({"rope.dimension_count", "rope.freq_base"});
  // transformers ignores this older name of n_positions, but llama.cpp's converter needs it.
  if (keys.from_gguf()) config.set_count("n_ctx", config.size("max_position_embeddings"));
}

void layer_norm(const Module& module, std::string_view folder, std::string_view gguf) {
  const uint64_t hidden_size = module.config().size("hidden_size");
  module.norm(folder, gguf, hidden_size);
  module.add(fmt::format("{}.bias", folder), fmt::format("{}.bias", gguf), {hidden_size});
}

// transformers' Conv1D is a linear layer whose matrix is stored transposed.
void conv1d(const Module& module, std::string_view folder, std::string_view gguf, uint64_t out_features,
            uint64_t in_features) {
  module.add(fmt::format("{}.weight", folder), fmt::format("{}.weight", gguf), {in_features, out_features},
             {transpose()});
  module.add(fmt::format("{}.bias", folder), fmt::format("{}.bias", gguf), {out_features});
}

void gpt2_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  model.embedding();
  model.add("wpe.weight", "position_embd.weight", {config.size("max_position_embeddings"), hidden_size});
  layer_norm(model, "ln_f", "output_norm");
  model.head();
  for (const Module& layer : model.layers("h.")) {
    layer_norm(layer, "ln_1", "attn_norm");
    conv1d(layer, "attn.c_attn", "attn_qkv", 3 * hidden_size, hidden_size);
    conv1d(layer, "attn.c_proj", "attn_output", hidden_size, hidden_size);
    layer_norm(layer, "ln_2", "ffn_norm");
    conv1d(layer, "mlp.c_fc", "ffn_up", config.size("n_inner"), hidden_size);
    conv1d(layer, "mlp.c_proj", "ffn_down", hidden_size, config.size("n_inner"));
  }
  // Older checkpoints store the causal mask, and the value that masked scores get.
  model.leave_out_all("attn.bias", "");
  model.leave_out_all("attn.masked_bias", "");
}

}  // namespace

std::vector<Family> families() {
  return {{.model_types = {"gpt2"},
           .classes = {"GPT2LMHeadModel", "GPT2Model"},
           .architecture = "gpt2",
           .tokenizer_class = "GPT2Tokenizer",
           .defaults = R"({"n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "vocab_size": 50257,
               "layer_norm_epsilon": 1e-5, "scale_attn_weights": true, "tie_word_embeddings": true,
               "bos_token_id": 50256, "eos_token_id": 50256})",
           .aliases = {{"hidden_size", "n_embd"},
                       {"max_position_embeddings", "n_positions"},
                       {"num_attention_heads", "n_head"},
                       {"num_hidden_layers", "n_layer"}},
           .body = "transformer.",
           .embedding = "wte.weight",
           .keys = gpt2_keys,
           .weights = gpt2_weights}};
}

}  // namespace ferry::models::gpt2
