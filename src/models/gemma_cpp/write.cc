// Writes a Model as the tensors and config of an SBS file. The matrices are written split (qkv1_w and qkv2_w, and not
// qkv_ein), since gemma.cpp runs those in every encoding. No value changes.
#include <algorithm>

#include "base/fail.h"
#include "models/rope.h"
#include "models/windows.h"
#include "tensor/rearranged.h"
#include "tensor/values.h"
#include "tensorferry/sbs_config.h"
#include "tokenizers/sentencepiece.h"

namespace ferry::models {
namespace {

using tokenizers::Tokenizer;

// Each row has a weight's name in GGUF and in SBS. Consecutive weights that share a name are interleaved by head.
constexpr std::pair<std::string_view, std::string_view> kSbsNames[] = {
    {"token_embd", "c_embedding"},
    {"output_norm", "c_final_norm"},
    {"attn_norm", "pre_att_ns"},
    {"attn_q", "qkv1_w"},
    {"attn_k", "qkv2_w"},
    {"attn_v", "qkv2_w"},
    {"attn_output", "att_w"},
    {"ffn_norm", "pre_ff_ns"},
    {"post_attention_norm", "post_att_ns"},
    {"ffn_gate", "gating1_w"},
    {"ffn_up", "gating2_w"},
    {"ffn_down", "linear_w"},
    {"attn_q_norm", "query_norm"},
    {"attn_k_norm", "key_norm"},
    {"post_ffw_norm", "post_ff_ns"},
};

bool is_gemma_3(const Model& model) { return model.family->architecture == "gemma3"; }

uint32_t size_in(const Model& model, std::string_view key) { return static_cast<uint32_t>(model.config.size(key)); }

// An SBS file claims to be the built-in model with the same number of layers, or else the family's first. Gemma 3 270M
// is not listed, because gemma.cpp gives that model the wrong RoPE base.
sbs::ModelConfig nearest_built_in(const Model& model) {
  using enum sbs::Model;
  const std::vector<sbs::Model> models = is_gemma_3(model)
                                             ? std::vector{kGemma3_1B, kGemma3_4B, kGemma3_12B, kGemma3_27B}
                                             : std::vector{kGemma2_2B, kGemma2_9B, kGemma2_27B};
  const auto found =
      std::ranges::find(models, model.config.layers(), [](sbs::Model id) { return sbs::model_config(id).num_layers; });
  return sbs::model_config(found != models.end() ? *found : models[0]);
}

// gemma.cpp accepts only an ASCII name of at most 256 bytes.
std::string display_name(std::string name) {
  std::ranges::replace_if(
      name, [](char c) { return c < ' ' || c > '~'; }, '_');
  return name.substr(0, 200);
}

// Sets gemma.cpp's two EOS ids. For a chat, the second must be the token that ends a turn.
void add_eos_ids(const Tokenizer& tokenizer, sbs::ModelConfig& config, const Context& context) {
  const uint32_t eos = tokenizer.ids[tokenizers::kEos].value_or(1);
  uint32_t second = tokenizer.other_eos_ids.empty() ? eos : tokenizer.other_eos_ids[0];
  if (const std::optional<uint32_t> turn = tokenizer.find("<end_of_turn>"); turn && turn != eos) second = *turn;
  config.eos_id = static_cast<int32_t>(eos);
  config.secondary_eos_id = static_cast<int32_t>(second);
  std::vector<std::string> left_out;
  for (const uint32_t id : tokenizer.other_eos_ids) {
    if (id != second) left_out.push_back(tokenizer.tokens[id].text);
  }
  if (!left_out.empty())
    inexact(context, "SBS has no place left to say that these end an answer: {}", quote_some(left_out));
}

sbs::ModelConfig sbs_config_of(const Model& model, const Context& context) {
  sbs::ModelConfig config = nearest_built_in(model);
  sbs::LayerConfig layer = config.layer_configs[0];
  layer.model_dim = config.model_dim = size_in(model, "hidden_size");
  layer.ff_hidden_dim = size_in(model, "intermediate_size");
  layer.heads = size_in(model, "num_attention_heads");
  layer.kv_heads = size_in(model, "num_key_value_heads");
  layer.qkv_dim = size_in(model, "head_dim");
  config.layer_configs.assign(size_in(model, "num_hidden_layers"), layer);
  if (!model.name.empty()) config.display_name = display_name(model.name);
  const bool chats = model.tokenizer && !model.tokenizer->templates.empty();
  config.wrapping = chats ? sbs::PromptWrapping::kGemmaIT : sbs::PromptWrapping::kGemmaPT;
  config.num_layers = size_in(model, "num_hidden_layers");
  config.vocab_size = size_in(model, "vocab_size");
  config.max_seq_len = size_in(model, "max_position_embeddings");
  config.att_cap = model.config.real("attn_logit_softcapping");
  config.final_cap = model.config.real("final_logit_softcapping");
  const uint32_t share = size_in(model, "hidden_size") / size_in(model, "num_attention_heads");
  config.query_scale =
      share != size_in(model, "head_dim") && model.config.real("query_pre_attn_scalar") == static_cast<float>(share)
          ? 1
          : 0;
  config.vit_config = {};
  config.scale_base_names = {};
  config.use_global_timescale = is_gemma_3(model);
  const Windows windows = windows_from_config(model.config, is_gemma_3(model) ? 6 : 2);
  // gemma.cpp treats a layer whose window equals the context length as global, and Gemma 3's global layers have another
  // RoPE base. So Gemma 3's sliding window is kept shorter than the context length.
  const uint32_t window = std::min(static_cast<uint32_t>(windows.size),
                                   size_in(model, "max_position_embeddings") - (is_gemma_3(model) ? 1 : 0));
  config.attention_window_sizes.clear();
  for (const bool slides : windows.slides)
    config.attention_window_sizes.push_back(slides ? window : size_in(model, "max_position_embeddings"));
  if (model.tokenizer) add_eos_ids(*model.tokenizer, config, context);
  return config;
}

void check_gemma_cpp_settings(const Model& model, const sbs::ModelConfig& config, const Context& context) {
  const auto expect = [&](std::string_view key, float value, float fixed) {
    if (value != fixed) inexact(context, "SBS cannot hold the {} {}, and gemma.cpp takes {}", key, value, fixed);
  };
  const uint32_t scalar = config.query_scale == 1
                              ? size_in(model, "hidden_size") / size_in(model, "num_attention_heads")
                              : size_in(model, "head_dim");
  expect("query_pre_attn_scalar", model.config.real("query_pre_attn_scalar"), static_cast<float>(scalar));
  expect("rms_norm_eps", model.config.real("rms_norm_eps"), 1e-6F);
  const Rope rope = rope_from_config(model.config, size_in(model, "head_dim"), Leniency::of(context));
  expect("rope_theta", rope.theta, is_gemma_3(model) ? 1e6F : 1e4F);
  if (is_gemma_3(model)) {
    const std::optional<float> nested = local_base_freq_from_config(model.config, Leniency::of(context));
    expect("rope_local_base_freq", nested.value_or(model.config.real("rope_local_base_freq")), 1e4F);
  }
  if (model.tokenizer)
    expect("bos_token_id", static_cast<float>(model.tokenizer->ids[tokenizers::kBos].value_or(2)), 2);
  if (rope.scaling != Rope::Scaling::kNone)
    inexact(context, "SBS cannot hold the config's RoPE scaling, and gemma.cpp runs with none");
  if (!is_causal_in(model.config))
    inexact(context, "SBS cannot hold is_causal, and gemma.cpp attends only to earlier tokens");
  if (model.pooling.mode != Pooling::Mode::kNone) inexact(context, "SBS cannot hold the pooling of an embedding model");
  if (model.tokenizer && !model.tokenizer->add_bos_token)
    inexact(context, "gemma.cpp puts the bos_token before each text, and this model's tokenizer does not");
}

void check_sizes(const Archive& file, const Model& model, const Context& context) {
  constexpr uint64_t kMostColumns = 36864;
  constexpr uint32_t kMaxHeadDim = 1024;
  std::vector<std::string> names;
  for (const Tensor& tensor : file.tensors) {
    const Shape& shape = tensor.shape();
    if (shape[0] != 1 && (shape[0] % 4 != 0 || shape[1] > kMostColumns)) names.push_back(tensor.name());
  }
  if (!names.empty())
    inexact(context, "gemma.cpp needs a multiple of 4 rows and at most {} columns, and will abort on {}", kMostColumns,
            quote_some(names));
  if (size_in(model, "head_dim") > kMaxHeadDim)
    inexact(context, "gemma.cpp will abort on a head size of over {}", kMaxHeadDim);
}

// Returns the folder's own tokenizer.model if it has exactly the model's tokens, and otherwise builds a new one.
std::optional<Attachment> tokenizer_of(const Tokenizer& tokenizer, std::span<const Attachment> files,
                                       const Context& context) {
  if (tokenizer.matches_sentencepiece_file)
    return *std::ranges::find(files, tokenizers::kSentencePieceFile, &Attachment::name);
  for (const std::string_view what : tokenizer.unsupported_features)
    inexact(context, "{} {}, and the one that is made to hold the added tokens does not",
            tokenizers::kSentencePieceFile, what);
  const std::optional<std::string> pieces = tokenizer.kind == tokenizers::Kind::kSentencePiece
                                                ? tokenizers::sentencepiece_file(tokenizer, tokenizer.tokens.size())
                                                : std::nullopt;
  if (pieces) return text_attachment(tokenizers::kSentencePieceFile, *pieces);
  inexact(context, "SBS holds only a SentencePiece tokenizer with an unknown token, so this one would be left out");
  return std::nullopt;
}

}  // namespace

bool gemma_cpp_runs(const Family& family) { return family.architecture == "gemma2" || family.architecture == "gemma3"; }

std::string sbs_name(const Weight& weight) {
  std::string_view name = weight.gguf[0];
  name.remove_suffix(std::string_view(".weight").size());
  const size_t dot = name.rfind('.');
  const auto* row = std::ranges::find(kSbsNames, name.substr(dot + 1), [](const auto& names) { return names.first; });
  if (row == std::end(kSbsNames)) return "";
  if (dot == std::string_view::npos) return std::string(row->second);
  const size_t start = name.find('.') + 1;
  return fmt::format("{}_{}", row->second, name.substr(start, dot - start));
}

Archive write_sbs(const Model& model, std::span<const Attachment> files, const Context& context) {
  Archive file;
  for (size_t i = 0; i < model.weights.size(); ++i) {
    const std::string name = sbs_name(model.weights[i]);
    Tensor tensor = model.weights[i].tensors[0];
    if (name.empty()) {
      if (same_values(tensor, model.embedding())) continue;
      fail<UnsupportedError>(
          "{}: {} differs from the embedding, which is the only head that gemma.cpp has; write a .gguf",
          printable(context.where), quote(tensor.name()));
    }
    if (i + 1 < model.weights.size() && sbs_name(model.weights[i + 1]) == name) {
      const Shape shape = {2 * tensor.shape()[0], size_in(model, "hidden_size")};
      tensor = interleaved("", {tensor, model.weights[++i].tensors[0]},
                           uint64_t{size_in(model, "head_dim")} * size_in(model, "hidden_size"), shape);
    }
    if (tensor.shape().size() == 1) tensor = tensor.reshape({1, tensor.size()});
    file.tensors.add(tensor.renamed(name));
  }
  const sbs::ModelConfig config = sbs_config_of(model, context);
  file.metadata = sbs::to_metadata(config);
  check_gemma_cpp_settings(model, config, context);
  check_sizes(file, model, context);
  if (!model.tokenizer) return file;
  if (auto tokenizer = tokenizer_of(*model.tokenizer, files, context)) file.attachments.push_back(*tokenizer);
  return file;
}

}  // namespace ferry::models
