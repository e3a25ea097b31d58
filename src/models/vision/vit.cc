#include "models/vision/vit.h"

#include <algorithm>
#include <cmath>

#include "models/rope.h"

namespace ferry::models {
namespace {

using Rgb = std::vector<float>;

// Reads a setting that has a number for each channel, or one number for all three.
Rgb channels_in(const Hyperparameters& config, std::string_view key) {
  Rgb values;
  for (const Json& item : config.list(key)) values.push_back(parse_number<float>(item.text).value_or(NAN));
  if (values.size() == 1) values.resize(3, values[0]);
  if (values.size() != 3 || !std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    config.refuse(key, "a number for each of three channels");
  return values;
}

void normalization_to_gguf(Keys& keys) {
  const Hyperparameters& config = keys.config();
  const bool normalizes = config.flag("do_normalize");
  Rgb mean = normalizes ? channels_in(config, "image_mean") : Rgb(3, 0);
  Rgb deviation = normalizes ? channels_in(config, "image_std") : Rgb(3, 1);
  if (std::ranges::count(deviation, 0.0F) != 0) config.refuse("image_std", "three numbers other than 0");
  const double scale = config.flag("do_rescale") ? 255.0 * config.positive("rescale_factor") : 255.0;
  if (std::abs(scale - 1) > 1e-6) {
    for (Rgb* values : {&mean, &deviation})
      std::ranges::transform(*values, values->begin(), [&](float value) { return static_cast<float>(value / scale); });
  }
  keys.set("image_mean", std::move(mean));
  keys.set("image_std", std::move(deviation));
}

void normalization_from_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  config.set("do_rescale", json_flag(true));
  config.set("rescale_factor", {.kind = Json::Kind::kNumber, .key = {}, .text = "0.00392156862745098", .items = {}});
  config.set("do_normalize", json_flag(true));
  for (const std::string_view key : {"image_mean", "image_std"}) {
    const Rgb values = keys.get<Rgb>(key).value_or(Rgb());
    if (values.size() != 3 || !std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      fail<FormatError>("metadata key {} needs a number for each of three channels", quote(keys.full_name(key)));
    config.set(key, json_array({json_real(values[0]), json_real(values[1]), json_real(values[2])}));
  }
}

}  // namespace

void vit_sizes(TowerKeys& keys) {
  Keys& vision = keys.vision;
  vision.size("patch_size", "patch_size");
  const uint64_t hidden_size = vision.size("hidden_size", "embedding_length");
  vision.size("intermediate_size", "feed_forward_length");
  vision.size("num_hidden_layers", "block_count");
  const uint64_t heads = vision.size("num_attention_heads", "attention.head_count");
  vision.config().require(hidden_size % heads == 0, "a vision tower whose heads do not divide its hidden_size");
}

Activation vit_activation(TowerKeys& keys, std::string_view key) {
  constexpr const char* kGeluKey = "clip.use_gelu";
  constexpr const char* kSiluKey = "clip.use_silu";
  Keys& vision = keys.vision;
  const std::string name = vision.config().text(key);
  const bool is_silu =
      keys.to_gguf() ? name == "silu" || name == "swish" : vision.metadata().get<bool>(kSiluKey) == true;
  const bool is_quick =
      keys.to_gguf() ? name == "quick_gelu" : !is_silu && vision.metadata().get<bool>(kGeluKey) != true;
  if (is_quick) {
    vision.fixed(key, {"quick_gelu"});
    return Activation::kQuickGelu;
  }
  keys.keep(vision, {key});
  // The exact GELU is within 5e-4 of llama.cpp's, which is less than llama.cpp's own rounding to f16.
  is_silu ? vision.fixed(key, {"silu", "swish"})
          : vision.fixed(key, {"gelu_pytorch_tanh", "gelu_new", "gelu_fast", "gelu"});
  if (keys.to_gguf()) keys.tower.keys.set(is_silu ? kSiluKey : kGeluKey, true);
  return is_silu ? Activation::kSilu : Activation::kGelu;
}

void vit_rope(const Keys& vision, float theta) {
  const Config parameters = rope_parameters(vision.config());
  const float stated = parameters.real("rope_theta").value_or(vision.config().all().real("rope_theta").value_or(theta));
  if (stated != theta) inexact(vision, "the vision tower's rope_theta is {}, and llama.cpp takes {}", stated, theta);
  if (const std::string type = rope_type(parameters); !type.empty() && type != "axial")
    inexact(vision, "the vision tower's rope_type is {}, and llama.cpp does not scale its RoPE", quote(type));
}

void pixel_normalization(TowerKeys& keys) {
  keys.to_gguf() ? normalization_to_gguf(keys.processor) : normalization_from_gguf(keys.processor);
  keys.processor.fixed_flag("do_center_crop", false);
}

void resizing(TowerKeys& keys, std::initializer_list<Resample> filters) {
  Keys& processor = keys.processor;
  processor.fixed_flag("do_resize", true);
  const uint64_t filter = processor.config().count("resample");
  if (std::ranges::none_of(filters, [&](Resample known) { return static_cast<uint64_t>(known) == filter; }))
    processor.fixed_count("resample", static_cast<uint64_t>(*filters.begin()));
  keys.keep(processor, {"resample"});
}

void swappable_mlp(const Module& module, std::string_view up, std::string_view down, bool has_bias) {
  const uint64_t hidden_size = module.config().size("hidden_size");
  const uint64_t intermediate_size = module.config().size("intermediate_size");
  const Tensor* stored = module.gguf_tensor("ffn_down.weight");
  const bool is_stored = stored != nullptr && !stored->shape().empty();
  const bool is_swapped = (is_stored ? stored->shape().back() : intermediate_size) == hidden_size;
  module.linear(up, is_swapped ? "ffn_down" : "ffn_up", intermediate_size, hidden_size, has_bias);
  module.linear(down, is_swapped ? "ffn_up" : "ffn_down", hidden_size, intermediate_size, has_bias);
}

}  // namespace ferry::models
