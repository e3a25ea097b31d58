// Gemma 2, and the text model of Gemma 3. Their norms multiply by 1 + weight, and GGUF stores that sum.
#include "models/recipe.h"

namespace ferry::models {
namespace {

std::vector<Weight> outer() {
  return {{"model.embed_tokens.weight", "token_embd.weight", {kVocabSize, kHiddenSize}, kSame, "c_embedding"},
          {"model.norm.weight", "output_norm.weight", {kHiddenSize}, kPlusOne, "c_final_norm"}};
}

std::vector<Weight> layer() {
  return {{"input_layernorm.weight", "attn_norm.weight", {kHiddenSize}, kPlusOne, "pre_att_ns"},
          {"self_attn.q_proj.weight", "attn_q.weight", {kQueryDim, kHiddenSize}, kSame, "qkv1_w"},
          {"self_attn.k_proj.weight", "attn_k.weight", {kKeyValueDim, kHiddenSize}, kSame, "qkv2_w"},
          {"self_attn.v_proj.weight", "attn_v.weight", {kKeyValueDim, kHiddenSize}, kSame, "qkv2_w"},
          {"self_attn.o_proj.weight", "attn_output.weight", {kHiddenSize, kQueryDim}, kSame, "att_w"},
          {"post_attention_layernorm.weight", "post_attention_norm.weight", {kHiddenSize}, kPlusOne, "post_att_ns"},
          {"pre_feedforward_layernorm.weight", "ffn_norm.weight", {kHiddenSize}, kPlusOne, "pre_ff_ns"},
          {"mlp.gate_proj.weight", "ffn_gate.weight", {kIntermediateSize, kHiddenSize}, kSame, "gating1_w"},
          {"mlp.up_proj.weight", "ffn_up.weight", {kIntermediateSize, kHiddenSize}, kSame, "gating2_w"},
          {"mlp.down_proj.weight", "ffn_down.weight", {kHiddenSize, kIntermediateSize}, kSame, "linear_w"},
          {"post_feedforward_layernorm.weight", "post_ffw_norm.weight", {kHiddenSize}, kPlusOne, "post_ff_ns"}};
}

FixedSetting gelu() { return {"hidden_activation", {"gelu_pytorch_tanh", "gelu_new", "gelu_fast"}}; }
FixedSetting causal() { return {"use_bidirectional_attention", {"false"}}; }

}  // namespace

Recipe gemma2() {
  using enum sbs::Model;
  return {
      .model_type = "gemma2",
      .classes = {"Gemma2ForCausalLM", "Gemma2Model"},
      .architecture = "gemma2",
      .tokenizer_class = "GemmaTokenizer",
      .defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
              "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 8192,
              "rms_norm_eps": 1e-6, "vocab_size": 256000, "tie_word_embeddings": true, "sliding_window": 4096,
              "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
              "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})",
      .fixed_settings = {gelu(), causal()},
      .keys = {{"attn_logit_softcapping", "attn_logit_softcapping", &Hyperparameters::attn_logit_softcapping, 50},
               {"final_logit_softcapping", "final_logit_softcapping", &Hyperparameters::final_logit_softcapping, 30}},
      .outer = outer(),
      .layer = layer(),
      .default_sliding_window = 4096,
      .sliding_window_pattern = 2,
      .layers_of_27b = 46,
      .has_sliding_window = true,
      .gemma_cpp_models = {kGemma2_2B, kGemma2_9B, kGemma2_27B}};
}

Recipe gemma3() {
  using enum sbs::Model;
  return {.model_type = "gemma3_text",
          .classes = {"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration", "Gemma3TextModel"},
          .architecture = "gemma3",
          .tokenizer_class = "GemmaTokenizer",
          .defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
              "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
              "rms_norm_eps": 1e-6, "vocab_size": 262208, "tie_word_embeddings": true, "sliding_window": 4096,
              "query_pre_attn_scalar": 256, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
              "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})",
          .fixed_settings = {gelu(), causal(), {"attn_logit_softcapping", {"null"}}},
          .keys = {{"final_logit_softcapping", "final_logit_softcapping", &Hyperparameters::final_logit_softcapping, 0},
                   {"rope_local_base_freq", "rope.freq_base_swa", &Hyperparameters::rope_local_base_freq, 1e4F}},
          .outer = joined({outer(), {common_outer_weights().back()}}),
          .layer = joined({layer(),
                           {{"self_attn.q_norm.weight", "attn_q_norm.weight", {kHeadDim}, kPlusOne, "query_norm"},
                            {"self_attn.k_norm.weight", "attn_k_norm.weight", {kHeadDim}, kPlusOne, "key_norm"}}}),
          .sliding_window_pattern = 6,
          .layers_of_27b = 62,
          .has_sliding_window = true,
          .has_local_rope = true,
          // The 270M is not listed, because gemma.cpp gives that model the wrong RoPE base.
          .gemma_cpp_models = {kGemma3_1B, kGemma3_4B, kGemma3_12B, kGemma3_27B}};
}

}  // namespace ferry::models
