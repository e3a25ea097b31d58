// Gemma 4's audio tower is a conformer. Two convolutions shorten a mel spectrogram, and each layer then has an MLP,
// attention to the recent past, a causal convolution and a second MLP. llama.cpp has most of its settings built in.
#include <array>
#include <cmath>

#include "models/towers/gemma4_tower.h"

namespace ferry::models::gemma4_tower {
namespace {

constexpr std::string_view kAudioConfig = "audio_config";
constexpr std::string_view kAudioType = "gemma4a";
constexpr std::string_view kChannels = "subsampling_conv_channels";
constexpr const char* kHasAudioKey = "clip.has_audio_encoder";
constexpr uint64_t kKernelSize = 5;
constexpr uint64_t kMlpFactor = 4;
constexpr float kAudioEpsilon = 1e-6F;

Hyperparameters audio_config(const Tower& tower) {
  static const ConfigClass its_class{R"({"hidden_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 8,
      "subsampling_conv_channels": [128, 32], "output_proj_dims": 1536, "use_clipped_linears": true})"};
  return {tower.wrapper.all().part(kAudioConfig), its_class};
}

// Returns the number of output channels of each of the first two convolutions.
std::array<uint64_t, 2> conv_channels(const Hyperparameters& config) {
  const std::span<const Json> items = config.list(kChannels);
  std::array<uint64_t, 2> channels = {};
  for (size_t i = 0; i < channels.size(); ++i) {
    const int64_t count = items.size() == channels.size() ? integer_of(&items[i]).value_or(0) : 0;
    if (count <= 0 || count > INT32_MAX) config.refuse(kChannels, "a list of two sizes");
    channels[i] = static_cast<uint64_t>(count);
  }
  return channels;
}

// The mmproj has these sizes only in the shapes of its tensors.
void sizes_from_tensors(const Keys& keys) {
  const auto size_of = [&](std::string_view name) {
    const Tensor* tensor = keys.find_tensor(name);
    if (tensor == nullptr) fail<FormatError>("tensor {} is missing", quote(name));
    return json_integer(static_cast<int64_t>(tensor->size()));
  };
  keys.config().set(kChannels, json_array({size_of("a.conv1d.0.norm.weight"), size_of("a.conv1d.1.norm.weight")}));
  keys.config().set("output_proj_dims", size_of("a.pre_encode.out.bias"));
}

void conformer_keys(Keys& keys) {
  const uint64_t hidden_size = keys.size("hidden_size", "embedding_length");
  const uint64_t heads = keys.size("num_attention_heads", "attention.head_count");
  keys.config().require(hidden_size % heads == 0, "an audio tower whose heads do not divide its hidden_size");
  keys.size("num_hidden_layers", "block_count");
  keys.derived("feed_forward_length", kMlpFactor * hidden_size);
  keys.flag_of_tensor("use_clipped_linears", "a.blk.0.attn_q.input_min");
  if (keys.from_gguf()) sizes_from_tensors(keys);
  keys.fixed("hidden_act", {"silu", "swish"});
  keys.fixed_real("rms_norm_eps", kAudioEpsilon);
  keys.fixed_real("residual_weight", 0.5F);
  keys.fixed_count("conv_kernel_size", kKernelSize);
  keys.fixed_count("attention_chunk_size", 12);
  keys.fixed_count("attention_context_left", 13);
  keys.fixed_count("attention_context_right", 0);
  keys.fixed_real("attention_logit_cap", 50);
  keys.fixed_real("attention_invalid_logits_value", -1e9F);
  keys.fixed_real("gradient_clipping", 1e10F);
}

// Refuses a feature extractor that computes another spectrogram than llama.cpp does.
void check_spectrogram(Keys keys) {
  constexpr std::pair<std::string_view, float> kBuiltIn[] = {
      {"sampling_rate", 16000}, {"frame_length_ms", 20},   {"frame_length", 320}, {"hop_length_ms", 10},
      {"hop_length", 160},      {"fft_length", 512},       {"min_frequency", 0},  {"max_frequency", 8000},
      {"preemphasis", 0},       {"input_scale_factor", 1}, {"dither", 0},         {"mel_floor", 1e-3F}};
  for (const auto& [key, value] : kBuiltIn) keys.fixed_real(key, value);
  keys.fixed_flag("fft_overdrive", false);
  keys.fixed_empty("per_bin_mean");
  keys.fixed_empty("per_bin_stddev");
}

// Without a feature extractor of its own, transformers reads those settings from the image processor's file.
void feature_keys(Hyperparameters& processor, const Keys& audio) {
  constexpr std::string_view kKey = "feature_extractor";
  static const ConfigClass its_class{R"({"feature_size": 128})"};
  Hyperparameters features(processor.has(kKey) ? processor.all().part(kKey) : processor.all(), its_class);
  const uint64_t bins = audio.with(features).size("feature_size", "num_mel_bins");
  // Each convolution halves the bins, and transformers sizes the next matrix by the first one's channels.
  audio.config().require((bins + 3) / 4 == conv_channels(audio.config())[0] / 4,
                         "subsampling_conv_channels that do not fit the feature extractor's feature_size");
  if (audio.to_gguf()) return check_spectrogram(audio.with(features));
  Config settings = processor.all().part(kKey);
  settings.set("feature_extractor_type", json_text("Gemma4AudioFeatureExtractor"));
  settings.set("feature_size", *features.find("feature_size"));
  processor.set(kKey, settings.json());
}

// The functions are computed in f64, and in a form that does not overflow.
Transform softplus() {
  return map_values(
      [](float value) {
        return static_cast<float>(std::fmax(value, 0) + std::log1p(std::exp(-std::abs(double{value}))));
      },
      [](float value) { return static_cast<float>(value + std::log(-std::expm1(-double{value}))); });
}

void conformer_layer(const Module& layer, const Hyperparameters& config) {
  const uint64_t size = config.size("hidden_size");
  const bool is_clipped = config.flag("use_clipped_linears");
  for (const auto& [folder, suffix] : {std::pair("feed_forward1.", ""), std::pair("feed_forward2.", "_1")}) {
    const Module mlp = layer.child(folder, "ffn_");
    mlp.norm("pre_layer_norm", fmt::format("norm{}", suffix), size);
    clippable_linear(mlp, "ffw_layer_1", fmt::format("up{}", suffix), {kMlpFactor * size, size}, is_clipped);
    clippable_linear(mlp, "ffw_layer_2", fmt::format("down{}", suffix), {size, kMlpFactor * size}, is_clipped);
    mlp.norm("post_layer_norm", fmt::format("post_norm{}", suffix), size);
  }

  layer.norm("norm_pre_attn", "attn_pre_norm", size);
  const Module attention = layer.child("self_attn.");
  for (const std::string_view name : {"q", "k", "v"})
    clippable_linear(attention, fmt::format("{}_proj", name), fmt::format("attn_{}", name), {size, size}, is_clipped);
  attention.linear("relative_k_proj", "attn_k_rel", size, size);
  attention.add("per_dim_scale", "per_dim_scale.weight", {size / config.size("num_attention_heads")}, {softplus()});
  clippable_linear(attention, "post", "attn_out", {size, size}, is_clipped);
  layer.norm("norm_post_attn", "attn_post_norm", size);

  // In GGUF, conv_norm is the norm before this module, and norm_conv is the one that transformers calls conv_norm.
  const Module convolution = layer.child("lconv1d.");
  convolution.norm("pre_layer_norm", "conv_norm", size);
  clippable_linear(convolution, "linear_start", "conv_pw1", {2 * size, size}, is_clipped);
  convolution.add("depthwise_conv1d.weight", "conv_dw.weight", {size, 1, kKernelSize}, {reshape({size, kKernelSize})});
  convolution.norm("conv_norm", "norm_conv", size);
  clippable_linear(convolution, "linear_end", "conv_pw2", {size, size}, is_clipped);
  layer.norm("norm_out", "ln2", size);
}

}  // namespace

void audio_keys(TowerKeys& keys) {
  Tower& tower = keys.tower;
  if (!(keys.to_gguf() ? keys.vision.model().has_audio_tower
                       : keys.vision.metadata().get<bool>(kHasAudioKey) == true)) {
    if (keys.to_gguf()) tower.wrapper.set(kAudioConfig, Json());
    return;
  }
  Hyperparameters config = audio_config(tower);
  Keys audio = keys.vision.for_audio(config);
  if (audio.to_gguf()) {
    tower.keys.set(kHasAudioKey, true);
    audio.set("projector_type", std::string(kAudioType));
    audio.set("attention.layer_norm_epsilon", kAudioEpsilon);  // llama.cpp needs the key, and does not use it.
  } else if (const std::string type = audio.get<std::string>("projector_type").value_or(""); type != kAudioType) {
    fail<UnsupportedError>("{}: the audio tower's projector type is {}, and Gemma 4's is {}",
                           printable(audio.context().where), quote(type), kAudioType);
  } else {
    config.set("model_type", json_text("gemma4_audio"));
  }
  audio.derived("projection_dim", tower.projection_dim);
  conformer_keys(audio);
  feature_keys(tower.processor, audio);
  if (audio.from_gguf()) audio.refuse_other_keys();
  tower.wrapper.set(kAudioConfig, audio.to_gguf() ? config.all().json() : config.stated());
}

void audio_weights(const Module& root, const Tower& tower) {
  if (!tower.wrapper.has(kAudioConfig)) return;
  const Hyperparameters config = audio_config(tower);
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t output_size = config.size("output_proj_dims");
  const auto [first, second] = conv_channels(config);
  const Module conformer = root.holder_of("subsample_conv_projection.", "model.audio_tower.", "a.");
  const Module subsampling = conformer.child("subsample_conv_projection.");
  subsampling.add("layer0.conv.weight", "conv1d.0.weight", {first, 1, 3, 3});
  subsampling.norm("layer0.norm", "conv1d.0.norm", first);
  subsampling.add("layer1.conv.weight", "conv1d.1.weight", {second, first, 3, 3});
  subsampling.norm("layer1.norm", "conv1d.1.norm", second);
  subsampling.linear("input_proj_linear", "input_projection", hidden_size, first / 4 * second);
  for (const Module& layer : conformer.layers("layers.", config.layers())) conformer_layer(layer, config);
  conformer.linear("output_proj", "pre_encode.out", output_size, hidden_size, true);
  root.holder_of("embed_audio.", "model.")
      .linear("embed_audio.embedding_projection", "mm.a.input_projection", tower.projection_dim, output_size);
}

}  // namespace ferry::models::gemma4_tower
