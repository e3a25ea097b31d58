// Turns a params.json into a config.json. Where params.json says nothing, the values are those that transformers'
// conversion scripts (convert_llama_weights_to_hf.py and its like) give each release.
#include "models/native/params.h"

#include <algorithm>

#include "base/names.h"

namespace ferry::models::native {
namespace {

using Names = std::initializer_list<std::string_view>;

// Refuses each key that is not among `known`, unless its value turns a feature off.
void refuse_unknown(const Config& params, std::initializer_list<Names> known, const Leniency& leniency) {
  std::vector<std::string> unknown;
  for (const Json& member : params.json().items) {
    const bool is_off =
        member.kind == Json::Kind::kNull || (member.kind == Json::Kind::kBool && member.text == "false");
    const auto has_it = [&](Names names) { return std::ranges::count(names, member.key) != 0; };
    if (!is_off && !member.key.starts_with('_') && std::ranges::none_of(known, has_it)) unknown.push_back(member.key);
  }
  if (!unknown.empty()) {
    inexact(leniency, "{} has settings that are unknown, and may change what the model computes: {}", kParamsFile,
            quote_some(unknown));
  }
}

class ConfigMaker {
 public:
  ConfigMaker(const Config& params, const TensorList& tensors, bool is_tied, const Leniency& leniency)
      : params_(params), tensors_(tensors), is_tied_(is_tied), leniency_(leniency) {}

  Json make() {
    name_model("Llama", "llama");
    set("hidden_size", size_in(params_, "dim"));
    set("num_hidden_layers", size_in(params_, "n_layers"));
    set("num_attention_heads", size_in(params_, "n_heads"));
    set("num_key_value_heads", kv_heads_of(params_));
    set("head_dim", head_dim_of(params_));
    const bool states_vocabulary =
        params_.find("vocab_size") != nullptr && integer_of(params_.find("vocab_size")) != -1;
    set("vocab_size", states_vocabulary ? size_in(params_, "vocab_size") : rows_of(kEmbedding));
    config_.set("rms_norm_eps", json_real(params_.real("norm_eps").value_or(1e-5F)));
    const std::string activation = params_.text("activation");
    config_.set("hidden_act", json_text(activation.empty() ? "silu" : activation));
    config_.set("tie_word_embeddings", json_flag(is_tied_));
    // Only the tokenizer knows these ids, and an absent key would stand for the family's default.
    for (const std::string_view key : {"bos_token_id", "eos_token_id"}) config_.set(key, Json());

    if (is_llama4(params_)) {
      llama4();
    } else if (params_.find("hidden_dim") != nullptr && params_.find("use_scaled_rope") == nullptr) {
      mistral();
    } else {
      llama();
    }
    return std::move(config_);
  }

 private:
  void set(std::string_view key, uint64_t count) { config_.set(key, json_integer(static_cast<int64_t>(count))); }

  void name_model(std::string_view name, std::string_view model_type) {
    config_.set("architectures", json_array({json_text(fmt::format("{}ForCausalLM", name))}));
    config_.set("model_type", json_text(model_type));
  }

  void refuse_all_but(Names own) const {
    const Names common = {"dim",        "n_layers",   "n_heads",        "n_kv_heads",  "head_dim",
                          "vocab_size", "norm_eps",   "rope_theta",     "max_seq_len", "max_position_embeddings",
                          "activation", "model_type", "max_batch_size", "dropout",     "tied_embeddings",
                          "dtype"};
    refuse_unknown(params_, {common, own}, leniency_);
  }

  // Returns the rows of the first matrix whose name matches the glob. If there is none, any size will do until the
  // error that names the missing tensors.
  uint64_t rows_of(std::string_view glob, uint64_t absent = 1) const {
    const auto found = std::ranges::find_if(tensors_, [&](const Tensor& tensor) {
      return tensor.shape().size() == 2 && glob_matches(glob, tensor.name());
    });
    return found != tensors_.end() ? found->shape()[0] : absent;
  }

  void set_context(uint32_t usual) {
    set("max_position_embeddings",
        params_.count("max_position_embeddings").value_or(params_.count("max_seq_len").value_or(usual)));
  }

  void set_llama3_scaling(float factor, float high) {
    config_.set("rope_scaling",
                json_object({{"rope_type", json_text("llama3")},
                             {"factor", json_real(params_.real("rope_scaling_factor").value_or(factor))},
                             {"low_freq_factor", json_real(1)},
                             {"high_freq_factor", json_real(params_.real("rope_high_freq_factor").value_or(high))},
                             {"original_max_position_embeddings", json_integer(8192)}}));
  }

  // params.json does not name the version of Llama, so its other settings have to tell.
  void llama() {
    refuse_all_but({"multiple_of", "ffn_dim_multiplier", "hidden_dim", "use_scaled_rope", "rope_scaling_factor",
                    "rope_scale_factor", "rope_high_freq_factor"});
    set("intermediate_size", rows_of("layers.*.feed_forward.w1.weight"));
    const float theta = params_.real("rope_theta").value_or(1e4F);
    config_.set("rope_theta", json_real(theta));
    if (params_.flag("use_scaled_rope") == true) {
      // Llama 3.2 has a larger factor than 3.1 and 3.3. Its two sizes are the only Llamas with a tied head.
      const std::pair size(size_in(params_, "dim"), size_in(params_, "n_layers"));
      const bool is_3_2 = is_tied_ || size == decltype(size)(2048, 16) || size == decltype(size)(3072, 28);
      set_llama3_scaling(params_.real("rope_scale_factor").value_or(is_3_2 ? 32 : 8), 4);
      return set_context(131072);
    }
    if (theta == 1e6F) return set_context(16384);                  // Code Llama
    if (theta > 1e4F) return set_context(8192);                    // Llama 3
    set_context(params_.real("norm_eps") == 1e-6F ? 2048 : 4096);  // Llama 1 and 2
  }

  void llama4() {
    refuse_all_but({"multiple_of", "ffn_dim_multiplier", "ffn_exp", "use_scaled_rope", "rope_scaling_factor",
                    "rope_high_freq_factor", "attention_chunk_size", "nope_layer_interval", "use_qk_norm",
                    "attn_temperature_tuning", "floor_scale", "attn_scale", "moe_args", "vision_args"});
    const Config moe = params_.part("moe_args");
    refuse_unknown(moe,
                   {{"num_experts", "top_k", "interleave_moe_layer_step", "capacity_factor", "auto_scale_F",
                     "use_shared_expert", "use_token_choice"}},
                   leniency_);
    name_model("Llama4", "llama4_text");
    set("num_local_experts", moe.count("num_experts").value_or(0));
    set("num_experts_per_tok", moe.count("top_k").value_or(1));
    set("interleave_moe_layer_step", moe.count("interleave_moe_layer_step").value_or(1));
    set("intermediate_size", rows_of("layers.*.feed_forward.w_in_shared_FD.weight"));
    const uint64_t fused_rows = rows_of("layers.*.feed_forward.mlp.fc1_weight", 2 * uint64_t{16384});
    set("intermediate_size_mlp", rows_of("layers.*.feed_forward.w1.weight", fused_rows / 2));
    set("no_rope_layer_interval", params_.count("nope_layer_interval").value_or(size_in(params_, "n_layers") + 1));
    const std::optional<uint32_t> chunk = params_.count("attention_chunk_size");
    config_.set("attention_chunk_size", chunk ? json_integer(*chunk) : Json());
    config_.set("use_qk_norm", json_flag(params_.flag("use_qk_norm") == true));
    config_.set("attn_temperature_tuning", json_flag(params_.flag("attn_temperature_tuning") != false));
    set("floor_scale", static_cast<uint64_t>(std::clamp(params_.real("floor_scale").value_or(8192), 0.0F, 1e9F)));
    config_.set("attn_scale", json_real(params_.real("attn_scale").value_or(0.1F)));
    config_.set("rope_theta", json_real(params_.real("rope_theta").value_or(5e5F)));
    if (params_.flag("use_scaled_rope") == true) set_llama3_scaling(16, 1);
    set_context(262144);
  }

  void mistral() {
    refuse_all_but({"hidden_dim", "sliding_window", "ragged_attention", "moe", "yarn", "llama_4_scaling",
                    "quantization", "vision_encoder"});
    name_model("Mistral", "mistral");
    set("intermediate_size", size_in(params_, "hidden_dim"));
    const bool has_window = sliding_window();
    const bool has_yarn = params_.find("yarn") != nullptr || params_.find("llama_4_scaling") != nullptr;
    // Only the first Mistral 7B and the first Mixtral state no base. The former is the one with a window.
    const float theta = params_.real("rope_theta").value_or(has_window ? 1e4F : 1e6F);
    has_yarn ? ministral3(theta) : config_.set("rope_theta", json_real(theta));
    if (params_.find("moe") != nullptr) mixtral();
    // The models with Tekken's large vocabulary, from Nemo on, have the longer context.
    set_context(has_yarn ? 262144 : rows_of(kEmbedding) >= 131072 ? 131072 : 32768);
  }

  // Returns the window of each layer in a repeating pattern, with 0 for full attention. The pattern is a number, a
  // list, or a text with commas between its items.
  std::vector<uint64_t> window_pattern() const {
    const std::string_view key = params_.find("sliding_window") != nullptr ? "sliding_window" : "ragged_attention";
    std::vector<uint64_t> pattern;
    for (const Json& item : params_.list(key)) {
      const std::string text = item.kind == Json::Kind::kNull ? "null" : text_of(&item);
      for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
        end = std::min(text.find(',', start), text.size());
        const std::string_view word = trimmed(std::string_view(text).substr(start, end - start));
        const uint32_t size = parse_number<uint32_t>(word).value_or(0);
        if (size == 0 && word != "null" && word != "none") params_.refuse(key, "sizes above 0, or nulls");
        pattern.push_back(size);
      }
    }
    return pattern;
  }

  // Returns whether any layer has a window.
  bool sliding_window() {
    const std::vector<uint64_t> pattern = window_pattern();
    const uint64_t size = pattern.empty() ? 0 : std::ranges::max(pattern);
    config_.set("sliding_window", size != 0 ? json_integer(static_cast<int64_t>(size)) : Json());
    if (std::ranges::all_of(pattern, [&](uint64_t one) { return one == size; })) return size != 0;
    if (std::ranges::any_of(pattern, [&](uint64_t one) { return one != 0 && one != size; }))
      inexact(leniency_, "the layers' sliding windows differ in size, and the output has only the largest");
    name_model("Ministral", "ministral");
    Json types = json_array();
    // Each layer has several tensors, so this bound only matters for a count of layers that is refused later.
    for (uint64_t i = 0; i < std::min<uint64_t>(size_in(params_, "n_layers"), tensors_.size()); ++i)
      types.items.push_back(json_text(pattern[i % pattern.size()] != 0 ? "sliding_attention" : "full_attention"));
    config_.set("layer_types", std::move(types));
    return true;
  }

  // Switches from a plain Mistral to one of its variants. transformers has no model with the features of two.
  void become(std::string_view name, std::string_view model_type) {
    const std::string_view before = config_.find("model_type")->text;
    if (before != "mistral")
      inexact(leniency_, "transformers has no model that is both a {} and a {}, as {} asks", before, model_type,
              kParamsFile);
    name_model(name, model_type);
  }

  void mixtral() {
    const Config moe = params_.part("moe");
    refuse_unknown(moe, {{"num_experts", "num_experts_per_tok"}}, leniency_);
    become("Mixtral", "mixtral");
    set("num_local_experts", size_in(moe, "num_experts"));
    set("num_experts_per_tok", size_in(moe, "num_experts_per_tok"));
  }

  void ministral3(float theta) {
    constexpr std::string_view kOriginal = "original_max_position_embeddings";
    const Config yarn = params_.part("yarn");
    const Config scaling = params_.part("llama_4_scaling");
    refuse_unknown(yarn, {{kOriginal, "factor", "beta", "alpha", "apply_scale"}}, leniency_);
    refuse_unknown(scaling, {{kOriginal, "beta"}}, leniency_);
    become("Ministral3", "ministral3");
    const bool has_yarn = !yarn.json().items.empty();
    const uint64_t original = size_in(has_yarn ? yarn : scaling, kOriginal);
    if (scaling.count(kOriginal).value_or(original) != original)
      inexact(leniency_, "yarn and llama_4_scaling differ in their {}, and the output has only yarn's", kOriginal);
    Json rope = json_object({{"rope_type", json_text(has_yarn ? "yarn" : "default")},
                             {"rope_theta", json_real(theta)},
                             {kOriginal, json_integer(static_cast<int64_t>(original))},
                             {"llama_4_scaling_beta", json_real(scaling.real("beta").value_or(0))}});
    if (has_yarn) {
      if (!yarn.real("factor")) yarn.refuse("factor", "a number");
      rope.set("factor", json_real(*yarn.real("factor")));
      rope.set("beta_fast", json_real(yarn.real("beta").value_or(32)));
      rope.set("beta_slow", json_real(yarn.real("alpha").value_or(1)));
      // Two equal mscales cancel YaRN's attention factor.
      rope.set("mscale", json_real(1));
      rope.set("mscale_all_dim", json_real(yarn.flag("apply_scale") == false ? 1 : 0));
    }
    config_.set("rope_parameters", std::move(rope));
  }

  const Config& params_;
  const TensorList& tensors_;
  bool is_tied_;
  const Leniency& leniency_;
  Json config_ = json_object();
};

}  // namespace

Config read_params(const Source& file, const Limits& limits) {
  const Config whole(read_config(file, limits), file.name());
  const Json* nested = whole.find("model");
  return nested != nullptr && nested->kind == Json::Kind::kObject ? whole.part("model") : whole;
}

uint64_t size_in(const Config& params, std::string_view key) {
  const uint64_t size = params.count(key).value_or(0);
  if (size == 0) params.refuse(key, "above 0");
  return size;
}

uint64_t head_dim_of(const Config& params) {
  const uint64_t head_dim = params.count("head_dim").value_or(size_in(params, "dim") / size_in(params, "n_heads"));
  if (head_dim == 0 || head_dim % 2 != 0)
    params.refuse("head_dim", "even and above 0, as must dim / n_heads without it");
  return head_dim;
}

uint64_t kv_heads_of(const Config& params) {
  return size_in(params, params.find("n_kv_heads") != nullptr ? "n_kv_heads" : "n_heads");
}

bool is_llama4(const Config& params) {
  return params.find("moe_args") != nullptr || params.find("nope_layer_interval") != nullptr;
}

Json config_from_params(const Config& params, const TensorList& tensors, bool is_tied, const Leniency& leniency) {
  return ConfigMaker(params, tensors, is_tied, leniency).make();
}

}  // namespace ferry::models::native
