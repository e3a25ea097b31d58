// Llama (with SmolLM and other models that are saved as a Llama), Mistral and Mixtral. llama.cpp runs all as "llama".
#include "models/families/llama.h"

#include "models/decoder.h"

namespace ferry::models::llama {
namespace {

void attention_keys(Keys& keys) {
  whole_head_attention(keys, {.reads_rope_freqs = true});
  unsupported_window(keys);
}

void llama_keys(Keys& keys) {
  decoder_sizes(keys);
  silu_activation(keys);
  attention_bias(keys);
  keys.flag_of_tensor("mlp_bias", "blk.0.ffn_gate.bias");
  attention_keys(keys);
}

void mistral_keys(Keys& keys) {
  decoder_sizes(keys);
  silu_activation(keys);
  attention_keys(keys);
}

void mixtral_keys(Keys& keys) {
  decoder_sizes(keys);
  expert_counts(keys);
  silu_activation(keys);
  attention_keys(keys);
}

void llama_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  const bool has_bias = config.flag("attention_bias");
  llama_like(model, {has_bias, has_bias, {pair_rope_rows(config.size("head_dim"))}}, config.flag("mlp_bias"));
}

void mixtral_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  embedding_norm_and_head(model);
  for (const Module& layer : model.layers()) {
    layer.norm("input_layernorm", "attn_norm", config.size("hidden_size"));
    attention(layer.child("self_attn."), {.query_and_key = {pair_rope_rows(config.size("head_dim"))}});
    layer.norm("post_attention_layernorm", "ffn_norm", config.size("hidden_size"));
    // transformers 5 calls the block of experts "mlp", unlike Mixtral's released files.
    const Module moe = layer.child(layer.in_folder("mlp.gate.weight") ? "mlp." : "block_sparse_moe.");
    moe.linear("gate", "ffn_gate_inp", config.size("num_local_experts"), config.size("hidden_size"));
    experts(moe.child("experts."), config.size("intermediate_size"), {.gate = "w1", .up = "w3", .down = "w2"});
  }
}

bool has_experts(const Metadata& metadata) { return metadata.get<uint32_t>("llama.expert_count").value_or(0) != 0; }
bool is_dense(const Metadata& metadata) { return !has_experts(metadata); }

}  // namespace

void mistral_weights(const Module& model) {
  llama_like(model, {.query_and_key = {pair_rope_rows(model.config().size("head_dim"))}});
}

std::vector<Family> families() {
  return {{.model_types = {"llama"},
           .classes = {"LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"},
           .architecture = "llama",
           .tokenizer_class = "LlamaTokenizer",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
               "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "vocab_size": 32000,
               "bos_token_id": 1, "eos_token_id": 2})",
           .keys = llama_keys,
           .weights = llama_weights,
           .takes_gguf = is_dense},
          // Mistral Small 3.1 and 3.2 are a Mistral inside the multimodal model "mistral3". The first Ministral is a
          // Mistral in which only some layers have the sliding window.
          {.model_types = {"mistral", "mistral3", "ministral"},
           .classes = {"MistralForCausalLM", "MistralModel", "Mistral3ForConditionalGeneration", "Mistral3Model",
                       "MinistralForCausalLM", "MinistralModel", "LlavaForConditionalGeneration"},
           .architecture = "llama",
           .tokenizer_class = "LlamaTokenizer",
           .defaults = kMistralDefaults,
           .keys = mistral_keys,
           .weights = mistral_weights,
           .takes_gguf = is_dense},
          {.model_types = {"mixtral"},
           .classes = {"MixtralForCausalLM", "MixtralModel"},
           .architecture = "llama",
           .tokenizer_class = "LlamaTokenizer",
           .defaults = R"({"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
               "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
               "rms_norm_eps": 1e-5, "vocab_size": 32000, "sliding_window": null, "rope_theta": 1e6,
               "num_local_experts": 8, "num_experts_per_tok": 2, "bos_token_id": 1, "eos_token_id": 2})",
           .keys = mixtral_keys,
           .weights = mixtral_weights,
           .takes_gguf = has_experts}};
}

}  // namespace ferry::models::llama
