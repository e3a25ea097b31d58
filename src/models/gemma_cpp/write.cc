// Writes a Model as the tensors and config of an SBS file. The matrices are written split (qkv1_w and qkv2_w, and not
// qkv_ein), since gemma.cpp runs those in every encoding. No value changes.
#include <algorithm>

#include "base/fail.h"
#include "models/model.h"
#include "tensor/rearranged.h"
#include "tensor/values.h"
#include "tokenizers/sentencepiece.h"

namespace ferry::recipes {
namespace {

using tokenizers::Tokenizer;

sbs::ModelConfig nearest_built_in(const Model& model) {
  const std::vector<sbs::Model>& models = model.recipe->gemma_cpp_models;
  const auto found =
      std::ranges::find(models, model.settings.layers, [](sbs::Model id) { return sbs::model_config(id).num_layers; });
  return sbs::model_config(found != models.end() ? *found : models[0]);
}

// gemma.cpp accepts only an ASCII name of at most 256 bytes.
std::string display_name(std::string name) {
  std::ranges::replace_if(
      name, [](char c) { return c < ' ' || c > '~'; }, '_');
  return name.substr(0, 200);
}

// Sets gemma.cpp's two EOS ids. For a chat, the second must be the token that ends a turn.
void add_stops(const Tokenizer& tokenizer, sbs::ModelConfig& config, const Context& context) {
  const uint32_t eos = tokenizer.ids[tokenizers::kEos].value_or(1);
  uint32_t second = tokenizer.other_stops.empty() ? eos : tokenizer.other_stops[0];
  if (const std::optional<uint32_t> turn = tokenizer.find("<end_of_turn>"); turn && turn != eos) second = *turn;
  config.eos_id = static_cast<int32_t>(eos);
  config.secondary_eos_id = static_cast<int32_t>(second);
  std::vector<std::string> left_out;
  for (const uint32_t id : tokenizer.other_stops) {
    if (id != second) left_out.push_back(tokenizer.tokens[id].text);
  }
  if (!left_out.empty())
    inexact(context, "SBS has no place left to say that these end an answer: {}", quote_some(left_out));
}

sbs::ModelConfig sbs_config_of(const Model& model, const Context& context) {
  const Settings& settings = model.settings;
  sbs::ModelConfig config = nearest_built_in(model);
  sbs::LayerConfig layer = config.layer_configs[0];
  layer.model_dim = config.model_dim = settings.width;
  layer.ff_hidden_dim = settings.hidden;
  layer.heads = settings.heads;
  layer.kv_heads = settings.kv_heads;
  layer.qkv_dim = settings.head_size;
  config.layer_configs.assign(settings.layers, layer);
  if (!model.name.empty()) config.display_name = display_name(model.name);
  const bool chats = model.tokenizer && !model.tokenizer->templates.empty();
  config.wrapping = chats ? sbs::PromptWrapping::kGemmaIT : sbs::PromptWrapping::kGemmaPT;
  config.num_layers = settings.layers;
  config.vocab_size = settings.vocabulary;
  config.max_seq_len = settings.context;
  config.att_cap = settings.attention_cap;
  config.final_cap = settings.final_cap;
  const uint32_t share = settings.width / settings.heads;
  config.query_scale = share != settings.head_size && settings.query_scalar == static_cast<float>(share) ? 1 : 0;
  config.vit_config = {};
  config.scale_base_names = {};
  config.use_global_timescale = model.recipe->has_local_rope;
  // gemma.cpp treats a layer whose window equals the context as global, and in Gemma 3 gives it another RoPE base.
  const uint32_t window = std::min(settings.window, settings.context - (model.recipe->has_local_rope ? 1 : 0));
  config.attention_window_sizes.clear();
  for (const bool slides : settings.slides) config.attention_window_sizes.push_back(slides ? window : settings.context);
  if (model.tokenizer) add_stops(*model.tokenizer, config, context);
  return config;
}

void check_fixed_settings(const Model& model, const sbs::ModelConfig& config, const Context& context) {
  const Settings& settings = model.settings;
  const auto expect = [&](std::string_view key, float value, float fixed) {
    if (value != fixed) inexact(context, "SBS cannot hold the {} {}, and gemma.cpp takes {}", key, value, fixed);
  };
  const uint32_t scalar = config.query_scale == 1 ? settings.width / settings.heads : settings.head_size;
  expect("query_pre_attn_scalar", settings.query_scalar, static_cast<float>(scalar));
  expect("rms_norm_eps", settings.norm_epsilon, 1e-6F);
  expect("rope_theta", settings.rope.theta, model.recipe->has_local_rope ? 1e6F : 1e4F);
  if (model.recipe->has_local_rope) expect("rope_local_base_freq", settings.local_theta, 1e4F);
  if (model.tokenizer)
    expect("bos_token_id", static_cast<float>(model.tokenizer->ids[tokenizers::kBos].value_or(2)), 2);
  if (settings.rope.scaling != Rope::Scaling::kNone)
    inexact(context, "SBS cannot hold the config's RoPE scaling, and gemma.cpp runs with none");
  if (!settings.is_causal) inexact(context, "SBS cannot hold is_causal, and gemma.cpp attends only to earlier tokens");
  if (model.pooling.mode != Pooling::Mode::kNone) inexact(context, "SBS cannot hold the pooling of an embedding model");
  if (model.tokenizer && !model.tokenizer->adds_bos)
    inexact(context, "gemma.cpp puts the bos_token before each text, and this model's tokenizer does not");
}

void check_sizes(const Archive& file, const Settings& settings, const Context& context) {
  constexpr uint64_t kMostColumns = 36864;
  constexpr uint32_t kLargestHead = 1024;
  std::vector<std::string> names;
  for (const Tensor& tensor : file.tensors) {
    const Shape& shape = tensor.shape();
    if (shape[0] != 1 && (shape[0] % 4 != 0 || shape[1] > kMostColumns)) names.push_back(tensor.name());
  }
  if (!names.empty())
    inexact(context, "gemma.cpp needs a multiple of 4 rows and at most {} columns, and will abort on {}", kMostColumns,
            quote_some(names));
  if (settings.head_size > kLargestHead)
    inexact(context, "gemma.cpp will abort on a head size of over {}", kLargestHead);
}

// Returns the folder's own tokenizer.model if it has exactly the model's tokens, and otherwise builds a new one.
std::optional<Attachment> tokenizer_of(const Tokenizer& tokenizer, std::span<const Attachment> files,
                                       const Context& context) {
  if (tokenizer.is_pieces_file) return *std::ranges::find(files, tokenizers::kPiecesFile, &Attachment::name);
  for (const std::string_view what : tokenizer.peculiarities)
    inexact(context, "{} {}, and the one that is made to hold the added tokens does not", tokenizers::kPiecesFile,
            what);
  const std::optional<std::string> pieces = tokenizer.kind == tokenizers::Kind::kSentencePiece
                                                ? tokenizers::pieces_file(tokenizer, tokenizer.tokens.size())
                                                : std::nullopt;
  if (pieces) return text_attachment(tokenizers::kPiecesFile, *pieces);
  inexact(context, "SBS holds only a SentencePiece tokenizer with an unknown token, so this one would be left out");
  return std::nullopt;
}

}  // namespace

Archive write_sbs(const Model& model, std::span<const Attachment> files, const Context& context) {
  Archive file;
  const Settings& settings = model.settings;
  for (size_t i = 0; i < model.slots.size(); ++i) {
    const Slot& slot = model.slots[i];
    Tensor tensor = slot.tensors[0];
    if (slot.weight->sbs.empty()) {
      if (same_values(tensor, model.slots[0].tensors[0])) continue;
      fail<UnsupportedError>(
          "{}: {} differs from the embedding, which is the only head that gemma.cpp has; write a .gguf",
          printable(context.where), quote(tensor.name()));
    }
    if (i + 1 < model.slots.size() && model.slots[i + 1].sbs_name() == slot.sbs_name()) {
      const Shape shape = {2 * tensor.shape()[0], settings.width};
      tensor =
          interleaved("", {tensor, model.slots[++i].tensors[0]}, uint64_t{settings.head_size} * settings.width, shape);
    }
    if (tensor.shape().size() == 1) tensor = tensor.reshape({1, tensor.size()});
    file.tensors.add(tensor.renamed(slot.sbs_name()));
  }
  const sbs::ModelConfig config = sbs_config_of(model, context);
  file.metadata = sbs::to_metadata(config);
  check_fixed_settings(model, config, context);
  check_sizes(file, settings, context);
  if (!model.tokenizer) return file;
  if (auto tokenizer = tokenizer_of(*model.tokenizer, files, context)) file.attachments.push_back(*tokenizer);
  return file;
}

}  // namespace ferry::recipes
