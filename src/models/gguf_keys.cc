// The names and types are those of gguf-py 0.19 and of llama.cpp's loader at build 9222.
#include "models/gguf_keys.h"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "base/fail.h"

namespace ferry::gguf_keys {
namespace {

struct Group {
  std::string_view type;
  std::string_view names;  // Separated by spaces.
};

// In a file, each of these names follows the architecture's name and a dot.
constexpr Group kHyperparameters[] = {
    {"u32",
     "altup.active_idx altup.num_inputs attention.decay_lora_rank attention.gate_lora_rank "
     "attention.group_norm_groups attention.head_count attention.head_count_kv attention.iclr_lora_rank "
     "attention.indexer.head_count attention.indexer.key_length attention.indexer.top_k attention.key_length "
     "attention.key_length_mla attention.key_length_swa attention.kv_lora_rank attention.q_lora_rank "
     "attention.relative_buckets_count attention.shared_kv_layers attention.sliding_window "
     "attention.sliding_window_pattern attention.temperature_length attention.value_length "
     "attention.value_length_mla attention.value_length_swa attention.value_residual_mix_lora_rank block_count "
     "context_length convnext.block_count convnext.embedding_length decoder_block_count decoder_start_token_id "
     "dense_2_feat_in dense_2_feat_out dense_3_feat_in dense_3_feat_out embedding_length embedding_length_out "
     "embedding_length_per_layer_input expert_chunk_feed_forward_length expert_count expert_feed_forward_length "
     "expert_gating_func expert_group_count expert_group_used_count expert_shared_count "
     "expert_shared_feed_forward_length expert_used_count experts_per_group features_length feed_forward_length "
     "full_attention_interval interleave_moe_layer_step kda.head_dim leading_dense_block_count moe_every_n_layers "
     "moe_latent_size n_deepstack_layers nextn_predict_layers pooling_type posnet.block_count "
     "posnet.embedding_length rescale_every_n_layers rope.dimension_count rope.dimension_count_swa "
     "rope.scaling.original_context_length shortconv.l_cache ssm.conv_kernel ssm.group_count ssm.inner_size "
     "ssm.state_size ssm.time_step_rank time_decay_extra_dim time_mix_extra_dim token_shift_count vocab_size "
     "wkv.head_size"},
    {"f32",
     "attention.clamp_kqv attention.group_norm_epsilon attention.layer_norm_epsilon "
     "attention.layer_norm_rms_epsilon attention.max_alibi_bias attention.output_scale attention.scale "
     "attention.temperature_scale attention.value_scale attn_logit_softcapping embedding_scale expert_group_scale "
     "expert_weights_scale final_logit_softcapping logit_scale residual_scale rope.freq_base rope.freq_base_swa "
     "rope.scale_linear rope.scaling.alpha rope.scaling.attn_factor rope.scaling.factor "
     "rope.scaling.yarn_attn_factor rope.scaling.yarn_beta_fast rope.scaling.yarn_beta_slow "
     "rope.scaling.yarn_ext_factor rope.scaling.yarn_log_multiplier router_logit_softcapping swiglu_clamp_exp "
     "swiglu_clamp_shexp"},
    {"bool",
     "attention.causal expert_weights_norm rope.scaling.finetuned ssm.dt_b_c_rms swin_norm use_parallel_residual"},
    {"str", "rope.scaling.type tensor_data_layout"},
    {"str[]", "classifier.output_labels"},
    {"i32[]", "rope.dimension_sections"},
    {"f32[]", "activation_sparsity_scale"},
};

constexpr Group kWholeKeys[] = {
    {"u32",
     "general.alignment general.base_model.count general.dataset.count general.file_type "
     "general.quantization_version general.tensorferry.document_length general.tensorferry.false_token_id "
     "general.tensorferry.max_seq_length general.tensorferry.query_length general.tensorferry.true_token_id "
     "general.tensorferry.truncate_dim tokenizer.ggml.bos_token_id tokenizer.ggml.cls_token_id "
     "tokenizer.ggml.eom_token_id tokenizer.ggml.eos_token_id tokenizer.ggml.eot_token_id "
     "tokenizer.ggml.fim_mid_token_id tokenizer.ggml.fim_pad_token_id tokenizer.ggml.fim_pre_token_id "
     "tokenizer.ggml.fim_rep_token_id tokenizer.ggml.fim_sep_token_id tokenizer.ggml.fim_suf_token_id "
     "tokenizer.ggml.mask_token_id tokenizer.ggml.middle_token_id tokenizer.ggml.padding_token_id "
     "tokenizer.ggml.prefix_token_id tokenizer.ggml.seperator_token_id tokenizer.ggml.suffix_token_id "
     "tokenizer.ggml.unknown_token_id tokenizer.ggml.token_type_count imatrix.chunk_count imatrix.chunk_size "
     "quantize.imatrix.chunks_count quantize.imatrix.entries_count clip.audio.chunk_size "
     "clip.audio.conv_kernel_size clip.audio.max_pos_emb clip.audio.num_mel_bins clip.audio.projection_dim "
     "clip.audio.projector.downsample_rate clip.audio.projector.head_count clip.audio.projector.stack_factor "
     "clip.audio.projector.window_size clip.vision.image_max_pixels clip.vision.image_min_pixels "
     "clip.vision.image_size clip.vision.n_wa_pattern clip.vision.patch_size clip.vision.preproc_image_size "
     "clip.vision.preproc_max_tiles clip.vision.preproc_min_tiles clip.vision.projection_dim "
     "clip.vision.projector.scale_factor clip.vision.sam.block_count clip.vision.sam.embedding_length "
     "clip.vision.sam.head_count clip.vision.spatial_merge_size clip.vision.window_size"},
    {"u16", "split.count split.no"},
    {"i32", "general.sampling.mirostat general.sampling.penalty_last_n general.sampling.top_k split.tensors.count"},
    {"f32",
     "adapter.lora.alpha general.sampling.min_p general.sampling.mirostat_eta general.sampling.mirostat_tau "
     "general.sampling.penalty_repeat general.sampling.temp general.sampling.top_p "
     "general.sampling.xtc_probability general.sampling.xtc_threshold"},
    {"bool",
     "clip.has_audio_encoder clip.has_llava_projector clip.has_vision_encoder clip.use_gelu clip.use_silu "
     "diffusion.shift_logits general.tensorferry.dense_as_head general.tensorferry.do_lower_case "
     "general.tensorferry.normalizes general.tensorferry.rope_interleave "
     "general.tensorferry.single_texts general.tensorferry.yarn_truncates tokenizer.ggml.add_bos_token "
     "tokenizer.ggml.add_eos_token tokenizer.ggml.add_padding_token tokenizer.ggml.add_sep_token "
     "tokenizer.ggml.add_space_prefix tokenizer.ggml.add_unknown_token tokenizer.ggml.remove_extra_whitespaces "
     "tokenizer.ggml.normalizer.lowercase tokenizer.ggml.normalizer.strip_accents"},
    {"str",
     "general.architecture general.author general.basename general.description general.finetune general.license "
     "general.name general.organization general.size_label general.type general.url general.version "
     "tokenizer.chat_template tokenizer.ggml.model tokenizer.ggml.pre"},
    {"str[]",
     "general.languages general.tags imatrix.datasets tokenizer.chat_templates tokenizer.ggml.merges "
     "tokenizer.ggml.tokens"},
    {"u8[]", "tokenizer.ggml.precompiled_charsmap"},
    {"u32[]", "adapter.alora.invocation_tokens"},
    {"i32[]", "clip.vision.wa_layer_indexes tokenizer.ggml.eos_token_ids tokenizer.ggml.token_type"},
    {"f32[]",
     "clip.vision.image_mean clip.vision.image_std general.tensorferry.yarn tokenizer.ggml.scores xielu.alpha_n "
     "xielu.alpha_p xielu.beta xielu.eps"},
    {"bool[]", "clip.vision.is_deepstack_layers"},
};

using TypeIndex = std::unordered_map<std::string_view, std::string_view>;

TypeIndex index_of(std::span<const Group> groups) {
  TypeIndex index;
  for (const auto& [type, names] : groups) {
    for (size_t start = 0, end = 0; start < names.size(); start = end + 1) {
      end = std::min(names.find(' ', start), names.size());
      index.emplace(names.substr(start, end - start), type);
    }
  }
  return index;
}

const TypeIndex& hyperparameters() {
  static const TypeIndex index = index_of(kHyperparameters);
  return index;
}

// Returns a key without the architecture's prefix. A vision or audio tower has the same hyperparameters under a longer
// prefix, as in "clip.vision.block_count".
std::string_view hyperparameter_in(std::string_view key) {
  const size_t dot = key.find('.');
  if (dot == std::string_view::npos || key.starts_with("general.")) return {};
  const std::string_view name = key.substr(dot + 1);
  return name.starts_with("vision.") || name.starts_with("audio.") ? name.substr(name.find('.') + 1) : name;
}

// Parses the text of an unknown key as the first type that fits. tensorferry writes every float with a point or an
// exponent, so a float is never mistaken for an integer.
std::optional<Value> inferred_value(std::string_view text) {
  const bool is_array = text.starts_with('[');
  const bool is_flag = text.ends_with("true") || text.ends_with("false") || text.ends_with("e]");
  for (const std::string_view type : {"bool", "u32", "i32", "f32", "str"}) {
    if ((type == "bool" && !is_flag) || type == (is_array ? "u32" : "str")) continue;
    try {
      return Value::parse(fmt::format("{}{}", type, is_array ? "[]" : ""), text);
    } catch (const std::invalid_argument&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> type_of(std::string_view key, std::string_view text) {
  static const TypeIndex whole_keys = index_of(kWholeKeys);
  if (const auto found = whole_keys.find(key); found != whole_keys.end()) return std::string(found->second);
  const auto found = hyperparameters().find(hyperparameter_in(key));
  if (found == hyperparameters().end()) return std::nullopt;
  const auto [name, type] = *found;
  if (!trimmed(text).starts_with('[') || (type != "u32" && type != "f32")) return std::string(type);
  return name == "attention.sliding_window_pattern" ? "bool[]" : type == "u32" ? "i32[]" : "f32[]";
}

bool is_hyperparameter(std::string_view name) { return hyperparameters().contains(name); }

bool is_description(std::string_view key) {
  constexpr std::string_view kStructural[] = {
      "general.architecture",         "general.type",         "general.alignment", "general.file_type",
      "general.quantization_version", "general.tensorferry.", "general.sampling."};
  return key.starts_with("general.") &&
         std::ranges::none_of(kStructural, [&](std::string_view prefix) { return key.starts_with(prefix); });
}

void restore_types(Metadata& metadata) {
  const std::string own_prefix = metadata.get<std::string>(kArchitecture).value_or("") + '.';
  for (const auto& [key, value] : Metadata(metadata)) {
    const auto* text = value.get_if<std::string>();
    if (text == nullptr) continue;
    if (const std::optional<std::string> type = type_of(key, *text)) {
      try {
        metadata.set(key, Value::parse(*type, *text));
      } catch (const std::invalid_argument& error) {
        fail<FormatError>("metadata key {}: {}", quote(key), error.what());
      }
    } else if (key.starts_with(own_prefix) || key.starts_with("tokenizer.ggml.")) {
      metadata.set(key, inferred_value(*text).value_or(value));
    }
  }
}

}  // namespace ferry::gguf_keys
