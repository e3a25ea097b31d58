// T5, mT5 and UMT5, whole (the architecture t5) or the encoder alone (t5encoder). They have an encoder and a decoder
// that share one embedding, and a learned bias for each bucket of relative positions. UMT5 has that bias in each layer,
// and the others use the first layer's throughout.
//
// Two things that llama.cpp lacks are expressed in the weights, and each has a key that lets the way back undo it:
// - The original T5 scales the decoder's output by 1 / sqrt(d_model). The factor goes into the decoder's last norm.
// - llama.cpp cannot load a decoder that is deeper than the encoder. The encoder then gets further layers of zeros,
//   which add nothing to the residual stream.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/bytes.h"
#include "models/checkpoint_names.h"
#include "models/classifier.h"
#include "models/decoder.h"
#include "models/encoders/encoder.h"
#include "models/weight_checker.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry::models::t5 {
namespace {

constexpr std::string_view kWhole = "t5";
constexpr std::string_view kEncoder = "t5encoder";
constexpr std::string_view kScaledKey = "tensorferry.scaled_output";
constexpr std::string_view kEncoderLayersKey = "tensorferry.encoder_block_count";
// Lists the values that `unscaled` must make odd. The config carries the list from the keys to the weights.
constexpr std::string_view kOddValuesKey = "tensorferry.odd_values";
constexpr std::string_view kLastNorm = "decoder.final_layer_norm.weight";
// A folder may have the embedding under any of these names, or under several.
constexpr std::string_view kEmbeddings[] = {"shared.weight", "encoder.embed_tokens.weight",
                                            "decoder.embed_tokens.weight"};
constexpr std::string_view kHeads[] = {"classification_head.", "classifier.", "qa_outputs."};

bool is_umt5(const Hyperparameters& config) { return config.text("model_type") == "umt5"; }

void become(Model& model, std::string_view model_type, std::string_view architecture) {
  model.family = &*std::ranges::find_if(all_families(), [&](const Family& family) {
    return family.model_type() == model_type && family.architecture == architecture;
  });
}

float scaled(float value, uint64_t hidden_size) {
  return static_cast<float>(value / std::sqrt(static_cast<double>(hidden_size)));
}

// Undoes `scaled`. If two neighbouring floats scale to `value`, `is_odd` gives the last bit of the one to return.
float unscaled(float value, uint64_t hidden_size, bool is_odd) {
  const auto nearest = static_cast<float>(value * std::sqrt(static_cast<double>(hidden_size)));
  if (((std::bit_cast<uint32_t>(nearest) & 1) != 0) == is_odd) return nearest;
  for (const float other : {std::nextafter(nearest, -HUGE_VALF), std::nextafter(nearest, HUGE_VALF)}) {
    if (value != 0 && scaled(other, hidden_size) == value) return other;
  }
  return nearest;
}

// ---- Keys

// Other converters' GGUFs do not name the family, so a second layer's relative bias is what marks UMT5.
void model_type_key(Keys& keys) {
  Model& model = keys.model();
  if (keys.find_tensor("enc.blk.1.attn_rel_b.weight") != nullptr) become(model, "umt5", model.family->architecture);
  keys.config().set("model_type", json_text(model.family->model_type()));
}

void attention_keys(Keys& keys) {
  const uint64_t heads = keys.size("num_attention_heads", "attention.head_count");
  const uint64_t usual_head_dim = keys.config().size("hidden_size") / heads;
  keys.derived("attention.value_length", keys.size("head_dim", "attention.key_length", usual_head_dim), usual_head_dim);
  if (keys.from_gguf()) keys.derived("attention.head_count_kv", heads);
  keys.fixed_count("relative_attention_max_distance", 128);
  // Outside this range, the formula for a bucket divides by zero or gives a negative index.
  const uint64_t buckets = keys.size("relative_attention_num_buckets", "attention.relative_buckets_count");
  const uint64_t most = keys.model().family->architecture == kWhole ? 255 : 511;
  if (buckets < 4 || buckets > most)
    inexact(keys, "llama.cpp needs a relative_attention_num_buckets from 4 to {}, and not {}", most, buckets);
}

// llama.cpp uses GELU in an MLP that has a gate, and ReLU in one that has none. transformers derives is_gated_act and
// dense_act_fn from feed_forward_proj, unless the config states them.
void activation_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (keys.from_gguf()) {
    const bool has_gate = keys.flag_of_tensor("is_gated_act", "enc.blk.0.ffn_gate.weight");
    config.set("feed_forward_proj", json_text(has_gate ? "gated-gelu" : "relu"));
    return config.set("dense_act_fn", json_text(has_gate ? "gelu_new" : "relu"));
  }
  const std::string projection = config.text("feed_forward_proj");
  if (!config.has("is_gated_act")) config.set("is_gated_act", json_flag(projection.starts_with("gated-")));
  const bool is_stated = config.has("dense_act_fn");
  const std::string activation = is_stated ? config.text("dense_act_fn") : projection.substr(projection.rfind('-') + 1);
  // The exact GELU differs from these approximations by less than llama.cpp's own table, which is in f16.
  constexpr std::string_view kGelus[] = {"gelu",      "gelu_new",         "gelu_pytorch_tanh",
                                         "gelu_fast", "gelu_python_tanh", "gelu_accurate"};
  const bool has_gate = config.flag("is_gated_act");
  if (has_gate ? std::ranges::count(kGelus, activation) != 0 : activation == "relu") return;
  inexact(keys, "the output cannot hold the feed_forward_proj {}{}, and runs with {}", quote(projection),
          is_stated ? fmt::format(" with the dense_act_fn {}", quote(activation)) : "",
          has_gate ? "gated-gelu" : "relu");
}

void shared_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  model_type_key(keys);
  // Relative positions set no limit, so many configs state none. T5 was trained on 512 tokens.
  if (keys.to_gguf() && !config.has("max_position_embeddings")) config.set_count("max_position_embeddings", 512);
  model_sizes(keys);
  keys.size("d_ff", "feed_forward_length");
  attention_keys(keys);
  const float epsilon = keys.positive("layer_norm_epsilon", "attention.layer_norm_rms_epsilon");
  if (keys.to_gguf()) keys.set("attention.layer_norm_epsilon", epsilon);  // transformers reads this one.
  vocabulary_size(keys);
  activation_keys(keys);
  keys.ignore({"rope.dimension_count", "rope.freq_base"});
}

void encoder_keys(Keys& keys) {
  shared_keys(keys);
  Hyperparameters& config = keys.config();
  refuse_unsupported_head(keys, kHeads);
  forget_classifier(config);
  if (keys.model().pooling.mode == Pooling::Mode::kRank) keys.model().pooling = {};
  keys.fixed_flag("is_decoder", false);
  keys.ignore({"attention.causal", "decoder_block_count", "decoder_start_token_id"});
  config.find("is_causal");  // It has no effect on an encoder.
  // llama_encode never masks, but llama-embedding and llama-server call llama_decode, which follows this key.
  if (keys.to_gguf()) keys.set("attention.causal", false);
  if (keys.to_gguf()) config.set("tie_word_embeddings", json_flag(true));
  if (keys.from_gguf()) config.set("is_encoder_decoder", json_flag(false));
}

// A layer whose norms are zero adds nothing, whatever its matrices hold.
void check_zero_layer(const Keys& keys, uint64_t index) {
  for (const std::string_view name : {"attn_norm", "ffn_norm"}) {
    const Tensor* norm = keys.find_tensor(fmt::format("enc.blk.{}.{}.weight", index, name));
    if (norm != nullptr && !same_values(*norm, zeros_like(*norm))) {
      fail<FormatError>("{}: the metadata gives the encoder {}, but tensor {} is not zero",
                        printable(keys.context().where), count_of(keys.config().layers(), "layer"),
                        quote(norm->name()));
    }
  }
}

void layer_count_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  const uint64_t layers = config.layers();
  if (keys.to_gguf() && !config.has("num_decoder_layers")) config.set_count("num_decoder_layers", layers);
  const uint64_t decoder_layers = keys.size("num_decoder_layers", "decoder_block_count", layers);
  if (decoder_layers > 4096) config.refuse("num_decoder_layers", "at most 4096");
  if (keys.to_gguf() && decoder_layers > layers) {
    keys.set_count("block_count", decoder_layers);
    keys.set_count(kEncoderLayersKey, layers);
  }
  if (keys.to_gguf()) return;
  if (decoder_layers == layers)
    config.set_count("num_hidden_layers", std::min(keys.get_size(kEncoderLayersKey, layers), layers));
  for (uint64_t index = config.layers(); index < decoder_layers; ++index) check_zero_layer(keys, index);
}

// transformers 5's config may lack the key. T5 then starts with the padding token, and llama.cpp with the BOS.
void start_token_key(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (keys.to_gguf() && !config.has(kStartTokenKey)) config.set_count(kStartTokenKey, config.count("pad_token_id"));
  const uint64_t start = keys.count(kStartTokenKey, kStartTokenKey,
                                    keys.metadata().get<uint32_t>("tokenizer.ggml.bos_token_id").value_or(0));
  if (start >= config.size("vocab_size")) config.refuse(kStartTokenKey, "the id of a token");
}

// Records the bit that scaling takes from some values of the last norm, so that the way back is exact.
void odd_values_key(Keys& keys) {
  constexpr uint64_t kLongest = 1 << 20;
  if (keys.from_gguf()) {
    const auto stored = keys.get<std::vector<uint32_t>>(kOddValuesKey).value_or(std::vector<uint32_t>());
    if (stored.size() > kLongest)
      fail<FormatError>("metadata key {} is too long", quote(keys.full_name(kOddValuesKey)));
    Json indexes = json_array();
    for (const uint32_t index : stored) indexes.items.push_back(json_integer(index));
    return keys.config().set(kOddValuesKey, std::move(indexes));
  }
  const uint64_t size = keys.config().size("hidden_size");
  const Tensor* norm = keys.folder_tensor(kLastNorm);
  if (norm == nullptr || norm->shape() != Shape{size} || size > kLongest) return;
  check_holds_floats(*norm, keys.context());
  const std::vector<float> values = norm->to_vector<float>();
  std::vector<int32_t> indexes;
  for (size_t i = 0; i < size; ++i) {
    if (unscaled(scaled(values[i], size), size, false) != values[i]) indexes.push_back(static_cast<int32_t>(i));
  }
  if (!indexes.empty()) keys.set(kOddValuesKey, std::move(indexes));
}

void check_embeddings_agree(const Keys& keys) {
  const Tensor* first = nullptr;
  for (const std::string_view name : kEmbeddings) {
    const Tensor* copy = keys.folder_tensor(name);
    if (copy == nullptr) continue;
    check_holds_floats(*copy, keys.context());
    if (first == nullptr) {
      first = copy;
    } else if (!same_values(*first, *copy)) {
      inexact(keys, "{0} differs from {1}, and llama.cpp has one embedding; to use the latter, add --exclude {0}",
              quote(copy->name()), quote(first->name()));
    }
  }
}

// transformers 4 scales the decoder's output if the head is tied. transformers 5 saves every T5 as tied, even one with
// a head of its own, and keeps the old meaning in scale_decoder_outputs. It never scales mT5's output.
void head_keys(Keys& keys) {
  constexpr std::string_view kScales = "scale_decoder_outputs";
  Hyperparameters& config = keys.config();
  const bool can_scale = config.text("model_type") != "mt5";
  if (keys.from_gguf()) return config.set(kScales, json_flag(can_scale && keys.get<bool>(kScaledKey) == true));

  const bool is_tied = !config.has("tie_word_embeddings") || config.flag("tie_word_embeddings");
  const bool scales = can_scale && (config.has(kScales) ? config.flag(kScales) : is_tied);
  config.set(kScales, json_flag(scales));
  if (scales) keys.set(kScaledKey, true);

  const bool has_embedding = std::ranges::any_of(kEmbeddings, [&](auto name) { return keys.in_folder(name); });
  if (has_embedding && !is_tied && !keys.in_folder(kHead))
    inexact(keys, "there is no {}, so the embedding would serve as the head, to which it is not tied", kHead);
  config.set("tie_word_embeddings", json_flag(has_embedding && keys.in_folder(kHead) ? scales : is_tied));
}

// sentence-transformers runs only the encoder of a whole model, and --exclude may have taken the decoder out.
bool is_only_an_encoder(const Keys& keys) {
  if (keys.from_gguf()) return false;
  if (keys.model().pooling.mode != Pooling::Mode::kNone) return true;
  return keys.in_folder("encoder.final_layer_norm.weight") && !keys.in_folder(kLastNorm) &&
         !keys.in_folder("decoder.block.0.layer.0.layer_norm.weight");
}

void whole_keys(Keys& keys) {
  Model& model = keys.model();
  // The prompt goes to the encoder, so it keeps its EOS as an embedder's does.
  model.generates = false;
  if (is_only_an_encoder(keys)) {
    become(model, model.family->model_type(), kEncoder);
    Keys(model, keys.context(), true).map_all();  // A Keys object is bound to one architecture's prefix.
    return keys.ignore({kPoolingKey});
  }
  shared_keys(keys);
  layer_count_keys(keys);
  start_token_key(keys);
  head_keys(keys);
  if (keys.config().flag("scale_decoder_outputs")) odd_values_key(keys);
  check_embeddings_agree(keys);
  if (keys.config().has("is_causal")) keys.fixed_flag("is_causal", true);
  if (keys.from_gguf()) keys.derived_value("attention.causal", true);
  if (keys.from_gguf()) keys.config().set("is_encoder_decoder", json_flag(true));
}

// ---- Transforms

// Multiplies the decoder's last norm by the scale of its output, and gives f32.
Transform output_scale(const Hyperparameters& config) {
  const uint64_t hidden_size = config.size("hidden_size");
  std::set<uint64_t> odd;
  for (const Json& index : config.list(kOddValuesKey)) odd.insert(index.as_unsigned().value_or(0));
  const auto mapped = [=](const Tensor& vector, bool is_forward) {
    const auto derive = [=](const Box& box, std::span<const std::byte> in, std::span<std::byte> out) {
      for (size_t i = 0; i < box.shape[0]; ++i) {
        const auto value = load<float>(&in[i * sizeof(float)]);
        store(&out[i * sizeof(float)],
              is_forward ? scaled(value, hidden_size) : unscaled(value, hidden_size, odd.contains(box.start[0] + i)));
      }
    };
    return Tensors{{vector.name(), derived_view(cast(vector, DType::kF32).data(), DType::kF32, derive)}};
  };
  return {[=](const Tensors& tensors) { return mapped(tensors[0], true); },
          [=](const Tensors& tensors, std::span<const Shape> /*shapes*/) { return mapped(tensors[0], false); }};
}

// Appends `count` tensors of zeros that have the shape and the type of a single tensor.
Transform then_zeros(uint64_t count) {
  const auto apply = [count](Tensors tensors) {
    tensors.insert(tensors.end(), count, zeros_like(tensors[0]));
    return tensors;
  };
  return {apply, [](const Tensors& tensors, std::span<const Shape> /*shapes*/) { return Tensors{tensors[0]}; }};
}

// ---- Weights

// A layer of the encoder or the decoder, and the layers of zeros that follow it in GGUF.
struct Layer {
  const Module& stack;
  uint64_t index;
  uint64_t zero_layers;

  // Adds "<name>.weight". `folder` is relative to the layer's list of sublayers.
  void add(std::string_view folder, std::string_view gguf, Shape shape) const {
    std::vector<std::string> names;
    for (uint64_t i = index; i <= index + zero_layers; ++i) names.push_back(fmt::format("blk.{}.{}.weight", i, gguf));
    stack.add_group({{fmt::format("block.{}.layer.{}.weight", index, folder), std::move(shape)}}, std::move(names),
                    zero_layers != 0 ? Transforms{then_zeros(zero_layers)} : Transforms{});
  }
};

void attention(const Layer& layer, int sublayer, std::string_view folder, std::string_view gguf) {
  const Hyperparameters& config = layer.stack.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t inner_size = config.size("num_attention_heads") * config.size("head_dim");
  layer.add(fmt::format("{}.layer_norm", sublayer), fmt::format("{}_norm", gguf), {hidden_size});
  for (const char part : {'q', 'k', 'v', 'o'}) {
    layer.add(fmt::format("{}.{}.{}", sublayer, folder, part), fmt::format("{}_{}", gguf, part),
              part == 'o' ? Shape{hidden_size, inner_size} : Shape{inner_size, hidden_size});
  }
}

void self_attention(const Layer& layer) {
  const Hyperparameters& config = layer.stack.config();
  attention(layer, 0, "SelfAttention", "attn");
  if (layer.index != 0 && !is_umt5(config)) return;
  // Only UMT5's layers of zeros get a bias, since a second one marks that family.
  const Layer owner{layer.stack, layer.index, is_umt5(config) ? layer.zero_layers : 0};
  owner.add("0.SelfAttention.relative_attention_bias", "attn_rel_b",
            {config.size("relative_attention_num_buckets"), config.size("num_attention_heads")});
}

void mlp(const Layer& layer, int sublayer) {
  const Hyperparameters& config = layer.stack.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t intermediate_size = config.size("d_ff");
  const bool has_gate = config.flag("is_gated_act");
  const auto name = [&](std::string_view matrix) { return fmt::format("{}.DenseReluDense.{}", sublayer, matrix); };
  layer.add(fmt::format("{}.layer_norm", sublayer), "ffn_norm", {hidden_size});
  if (has_gate) layer.add(name("wi_0"), "ffn_gate", {intermediate_size, hidden_size});
  layer.add(name(has_gate ? "wi_1" : "wi"), "ffn_up", {intermediate_size, hidden_size});
  layer.add(name("wo"), "ffn_down", {hidden_size, intermediate_size});
}

// Adds the embedding under the first of `names` that a folder has, and leaves out its other copies.
void embedding(const Module& model, std::span<const std::string_view> names) {
  const auto found = std::ranges::find_if(names, [&](std::string_view name) { return model.in_folder(name); });
  model.add(found != names.end() ? *found : kEmbeddings[0], kGgufEmbedding,
            {model.config().size("vocab_size"), model.config().size("hidden_size")});
  for (const std::string_view name : kEmbeddings) model.leave_out_all(name, "");
}

void encoder(const Module& model, uint64_t zero_layers) {
  const Module stack = model.child("encoder.", "enc.");
  const uint64_t layers = model.config().layers();
  stack.norm("final_layer_norm", "output_norm", model.config().size("hidden_size"));
  for (uint64_t index = 0; index < layers; ++index) {
    const Layer layer{stack, index, index + 1 == layers ? zero_layers : 0};
    self_attention(layer);
    mlp(layer, 1);
  }
}

void decoder(const Module& model) {
  const Hyperparameters& config = model.config();
  const Module stack = model.child("decoder.", "dec.");
  const uint64_t hidden_size = config.size("hidden_size");
  Transforms scale;
  if (config.flag("scale_decoder_outputs")) scale = {output_scale(config)};
  stack.norm("final_layer_norm", "output_norm", hidden_size, std::move(scale));
  for (uint64_t index = 0; index < config.size("num_decoder_layers"); ++index) {
    const Layer layer{stack, index, 0};
    self_attention(layer);
    attention(layer, 1, "EncDecAttention", "cross_attn");
    mlp(layer, 2);
  }
  // The original checkpoints have a relative bias for the cross-attention, which nothing uses.
  model.leave_out_all("EncDecAttention.relative_attention_bias.", "");
  model.leave_out_all("cross_attn_rel_b.", "");
}

// Returns the module that has the stacks. The embedding's name does not always reveal it, as it may have another.
Module body_of(const Module& model) { return model.holder_of("encoder.final_layer_norm.", ""); }

void whole_weights(const Module& model) {
  const Module body = body_of(model);
  const uint64_t layers = model.config().layers();
  // A GGUF from another converter may have a deeper decoder and no layers of zeros.
  const bool lacks_zeros =
      model.in_gguf(kGgufEmbedding) && !model.in_gguf(fmt::format("enc.blk.{}.ffn_up.weight", layers));
  embedding(body, kEmbeddings);
  encoder(body, lacks_zeros ? 0 : std::max(model.config().size("num_decoder_layers"), layers) - layers);
  decoder(body);
  model.head();
}

void encoder_weights(const Module& model) {
  const Module body = body_of(model);
  // The encoder's own embedding is the one that counts, if the copies differ.
  embedding(body, std::span(kEmbeddings).subspan(body.in_folder(kEmbeddings[1]) ? 1 : 0, 1));
  encoder(body, 0);
  for (const std::string_view unused : {kHead, kGgufHead}) model.leave_out_all(unused, "");
  for (const std::string_view head : kHeads) model.leave_out_all(head, "");
  if (body.in_folder(kLastNorm))
    body.child("decoder.").leave_out("the model is used as an encoder, so its decoder is left out");
}

// Without a tokenizer the special tokens are unknown, and transformers' defaults serve better than null.
void finish_folder(TensorList& /*tensors*/, Json& config) {
  std::erase_if(config.items,
                [](const Json& item) { return item.kind == Json::Kind::kNull || item.key == kOddValuesKey; });
}

// Of a model with a head that llama.cpp lacks, only the encoder is of use.
bool is_whole(const Hyperparameters& config) {
  const std::span<const Json> classes = config.list("architectures");
  const std::string_view name = classes.empty() ? "" : trimmed(classes[0].text);
  return !name.ends_with("EncoderModel") && !name.ends_with("Classification") && !name.ends_with("QuestionAnswering");
}

struct Relative {
  std::string_view model_type;
  std::vector<std::string_view> classes;
  std::vector<std::string_view> encoder_classes;
  std::string_view defaults;
};

}  // namespace

std::vector<Family> families() {
  constexpr std::string_view kT5Defaults = R"({"vocab_size": 32128, "d_model": 512, "d_kv": 64, "d_ff": 2048,
      "num_layers": 6, "num_heads": 8, "relative_attention_num_buckets": 32, "layer_norm_epsilon": 1e-6,
      "feed_forward_proj": "relu"})";
  constexpr std::string_view kMt5Defaults = R"({"vocab_size": 250112, "d_model": 512, "d_kv": 64, "d_ff": 1024,
      "num_layers": 8, "num_heads": 6, "relative_attention_num_buckets": 32, "layer_norm_epsilon": 1e-6,
      "feed_forward_proj": "gated-gelu"})";
  const Relative relatives[] = {
      {"t5",
       {"T5ForConditionalGeneration", "T5WithLMHeadModel", "T5Model"},
       {"T5EncoderModel", "T5ForSequenceClassification", "T5ForTokenClassification", "T5ForQuestionAnswering"},
       kT5Defaults},
      {"mt5",
       {"MT5ForConditionalGeneration", "MT5Model"},
       {"MT5EncoderModel", "MT5ForSequenceClassification", "MT5ForTokenClassification", "MT5ForQuestionAnswering"},
       kMt5Defaults},
      {"umt5",
       {"UMT5ForConditionalGeneration", "UMT5Model"},
       {"UMT5EncoderModel", "UMT5ForSequenceClassification", "UMT5ForTokenClassification", "UMT5ForQuestionAnswering"},
       kMt5Defaults},
  };
  std::vector<Family> list;
  for (const Relative& relative : relatives) {
    Family family{.model_types = {relative.model_type},
                  .classes = relative.classes,
                  .architecture = kWhole,
                  .tokenizer_class = "T5Tokenizer",
                  .defaults = relative.defaults,
                  .aliases = {{"hidden_size", "d_model"},
                              {"num_attention_heads", "num_heads"},
                              {"num_hidden_layers", "num_layers"},
                              {"head_dim", "d_kv"},
                              {"max_position_embeddings", "n_positions"}},
                  .body = "",
                  .embedding = kEmbeddings[0],
                  .keys = whole_keys,
                  .weights = whole_weights,
                  .takes_config = is_whole,
                  .finish_folder = finish_folder};
    list.push_back(family);
    family.classes = relative.encoder_classes;
    family.architecture = kEncoder;
    family.generates = false;
    family.keys = encoder_keys;
    family.weights = encoder_weights;
    family.takes_config = nullptr;
    list.push_back(std::move(family));
  }
  return list;
}

}  // namespace ferry::models::t5
