#include "recipes/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/fail.h"

namespace ferry::recipes {
namespace {

using Scaling = Rope::Scaling;

// Llama 3 divides the frequencies that turn under `low` times in the original context by `factor`, leaves those that
// turn over `high` times, and blends between.
struct Blend {
  float factor;
  float low;
  float high;
  uint32_t original_context;
};

std::vector<float> divisors_of(const Blend& blend, double theta, size_t count) {
  std::vector<float> divisors;
  for (size_t j = 0; j < count; ++j) {
    const double wavelength =
        2 * std::numbers::pi * std::pow(theta, static_cast<double>(j) / static_cast<double>(count));
    const double turns = blend.original_context / wavelength;
    const double kept = turns <= blend.low    ? 0
                        : turns >= blend.high ? 1
                                              : (turns - blend.low) / (blend.high - blend.low);
    divisors.push_back(static_cast<float>(1 / ((1 - kept) / blend.factor + kept)));
  }
  return divisors;
}

// Tries the round numbers that models use, Llama 3's first.
std::optional<Blend> find_blend(const Rope& rope) {
  const auto is_near = [](float a, float b) { return std::abs(a - b) <= 1e-5F * b; };
  for (const float factor : {std::ranges::max(rope.divisors), 8.0F, 32.0F, 16.0F, 4.0F, 2.0F}) {
    for (const float high : {4.0F, 2.0F, 8.0F, 32.0F}) {
      for (uint32_t step = 0; step < 24; ++step) {
        const Blend blend{factor, 1, high, 1U << (13 + step) % 24};
        if (std::ranges::equal(divisors_of(blend, rope.theta, rope.divisors.size()), rope.divisors, is_near))
          return blend;
      }
    }
  }
  return std::nullopt;
}

float usual_attention_factor(float factor, float weight = 1) {
  return factor <= 1 ? 1 : static_cast<float>(0.1 * weight * std::log(double{factor}) + 1);
}

std::string scaling_name(const Config& parameters) {
  const std::string name = text_of(parameters.find("rope_type"));
  return name.empty() ? text_of(parameters.find("type")) : name;
}

Config parameters_for(const Config& config, std::string_view key, std::string_view layer_type) {
  const Config all = config.part(key);
  const bool is_nested = all.find("full_attention") != nullptr || all.find("sliding_attention") != nullptr;
  return is_nested || layer_type != "full_attention" ? all.part(layer_type) : all;
}

float positive(const Config& config, std::string_view key, std::optional<float> absent = {}) {
  const float value = config.real(key).value_or(absent.value_or(0));
  if (value <= 0) config.refuse(key, "above 0");
  return value;
}

void read_yarn(const Config& parameters, uint32_t context, Rope& rope, const WarningHandler& on_warning) {
  rope.scaling = Scaling::kYarn;
  rope.factor = positive(parameters, "factor", static_cast<float>(context) / static_cast<float>(rope.original_context));
  const float usual = usual_attention_factor(rope.factor);
  const float above = parameters.real("mscale").value_or(0);
  const float below = parameters.real("mscale_all_dim").value_or(0);
  const float implied = above > 0 && below > 0
                            ? usual_attention_factor(rope.factor, above) / usual_attention_factor(rope.factor, below)
                            : usual;
  rope.loudness = positive(parameters, "attention_factor", implied) / usual;
  if (parameters.real("beta_fast").value_or(32) != 32 || parameters.real("beta_slow").value_or(1) != 1 ||
      parameters.flag("truncate") == false)
    warn(on_warning, "the output cannot hold YaRN's beta_fast, beta_slow and truncate, and runs with 32, 1 and true");
}

Json divisors_to_config(const Rope& rope, uint32_t context) {
  if (const std::optional<Blend> blend = find_blend(rope)) {
    return json_object({{"rope_type", json_text("llama3")},
                        {"factor", json_real(blend->factor)},
                        {"low_freq_factor", json_real(blend->low)},
                        {"high_freq_factor", json_real(blend->high)},
                        {"original_max_position_embeddings", json_integer(blend->original_context)}});
  }
  // LongRoPE takes any divisors.
  Json divisors = json_array();
  for (const float divisor : rope.divisors) divisors.items.push_back(json_real(divisor));
  return json_object({{"rope_type", json_text("longrope")},
                      {"factor", json_real(1)},
                      {"attention_factor", json_real(1)},
                      {"original_max_position_embeddings", json_integer(context)},
                      {"short_factor", divisors},
                      {"long_factor", divisors}});
}

}  // namespace

Rope rope_from_config(const Config& config, uint32_t head_size, uint32_t context, const WarningHandler& on_warning) {
  Config parameters = parameters_for(config, "rope_scaling", "full_attention");
  const Config newer = parameters_for(config, "rope_parameters", "full_attention");
  const std::string name = scaling_name(scaling_name(parameters).empty() ? newer : parameters);
  const bool hides_theta = !parameters.json().items.empty() && parameters.find("rope_theta") == nullptr &&
                           config.part("rope_parameters").find("rope_theta") != nullptr;
  if (hides_theta)
    warn(on_warning,
         "the config has rope_scaling beside rope_parameters; the output has the rope_theta of those, which "
         "transformers 5 drops");
  parameters.add_defaults(newer.json());
  Rope rope{.theta = positive(parameters, "rope_theta", config.real("rope_theta").value_or(Rope().theta))};
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.original_context = config.count(kOriginal).value_or(parameters.count(kOriginal).value_or(context));
  if (rope.original_context == 0) parameters.refuse(kOriginal, "above 0");

  if (name == "linear") {
    rope.scaling = Scaling::kLinear;
    rope.factor = positive(parameters, "factor");
  } else if (name == "yarn") {
    read_yarn(parameters, context, rope, on_warning);
  } else if (name == "llama3") {
    rope.scaling = Scaling::kDivisors;
    const Blend blend{positive(parameters, "factor", 8), positive(parameters, "low_freq_factor", 1),
                      positive(parameters, "high_freq_factor", 4), rope.original_context};
    rope.divisors = divisors_of(blend, rope.theta, head_size / 2);
  } else if (name == "longrope" && parameters.real("attention_factor") == 1 &&
             parameters.find("short_factor") != nullptr &&
             std::ranges::equal(parameters.list("short_factor"), parameters.list("long_factor"), {}, &Json::text,
                                &Json::text)) {
    rope.scaling = Scaling::kDivisors;
    for (const Json& item : parameters.list("short_factor"))
      rope.divisors.push_back(parse_number<float>(item.text).value_or(0));
    if (rope.divisors.size() != head_size / 2 ||
        !std::ranges::all_of(rope.divisors, [](float d) { return d > 0 && std::isfinite(d); }))
      parameters.refuse("short_factor", fmt::format("{} numbers above 0", head_size / 2));
  } else if (!name.empty() && name != "default") {
    warn(on_warning, "the output cannot hold the RoPE scaling {}, and runs with none", quote(name));
  }
  if (parameters.real("partial_rotary_factor").value_or(config.real("partial_rotary_factor").value_or(1)) != 1)
    warn(on_warning, "the output cannot hold partial_rotary_factor, and rotates the whole of each head");
  return rope;
}

std::optional<float> local_theta_from_config(const Config& config, const WarningHandler& on_warning) {
  Config parameters = parameters_for(config, "rope_scaling", "sliding_attention");
  parameters.add_defaults(parameters_for(config, "rope_parameters", "sliding_attention").json());
  if (const std::string name = scaling_name(parameters); !name.empty() && name != "default")
    warn(on_warning, "the output cannot hold the RoPE scaling {} of the sliding layers, and runs with none",
         quote(name));
  return parameters.find("rope_theta") != nullptr ? std::optional(positive(parameters, "rope_theta")) : std::nullopt;
}

void rope_to_config(const Rope& rope, uint32_t context, Json& config) {
  Json scaling;
  if (rope.scaling == Scaling::kDivisors) {
    scaling = divisors_to_config(rope, context);
  } else if (rope.scaling != Scaling::kNone) {
    scaling = json_object({{"rope_type", json_text(rope.scaling == Scaling::kYarn ? "yarn" : "linear")},
                           {"factor", json_real(rope.factor)}});
  }
  if (rope.scaling == Scaling::kYarn) {
    scaling.set("original_max_position_embeddings", json_integer(rope.original_context));
    if (rope.loudness != 1)
      scaling.set("attention_factor", json_real(rope.loudness * usual_attention_factor(rope.factor)));
  }
  config.set("rope_theta", json_real(rope.theta));
  config.set("rope_scaling", std::move(scaling));
}

Rope rope_from_gguf(const Metadata& metadata, const std::string& prefix, uint32_t context) {
  const auto real = [&](const char* key, float absent) {
    const float value = metadata.get<float>(prefix + key).value_or(absent);
    if (!(value >= 0) || std::isinf(value)) fail<FormatError>("metadata key {} is {}", quote(prefix + key), value);
    return value == 0 ? absent : value;
  };
  Rope rope{
      .theta = real("rope.freq_base", Rope().theta),
      .factor = real("rope.scaling.factor", real("rope.scale_linear", 1)),
      .original_context = metadata.get<uint32_t>(prefix + "rope.scaling.original_context_length").value_or(context),
      .loudness = real("rope.scaling.attn_factor", 1)};
  const std::string name = metadata.get<std::string>(prefix + "rope.scaling.type").value_or("linear");
  if (name == "yarn") rope.scaling = Scaling::kYarn;
  if (name == "linear" && rope.factor != 1) rope.scaling = Scaling::kLinear;
  if ((name != "yarn" && name != "linear" && name != "none") || (name != "yarn" && rope.loudness != 1))
    fail<UnsupportedError>("tensorferry cannot translate the RoPE scaling {}, with an attn_factor of {}", quote(name),
                           rope.loudness);
  return rope;
}

void rope_to_gguf(const Rope& rope, const std::string& prefix, Metadata& metadata) {
  metadata.set(prefix + "rope.freq_base", rope.theta);
  if (rope.scaling != Scaling::kLinear && rope.scaling != Scaling::kYarn) return;
  metadata.set(prefix + "rope.scaling.type", std::string(rope.scaling == Scaling::kYarn ? "yarn" : "linear"));
  metadata.set(prefix + "rope.scaling.factor", rope.factor);
  if (rope.scaling != Scaling::kYarn) return;
  metadata.set(prefix + "rope.scaling.original_context_length", rope.original_context);
  if (rope.loudness != 1) metadata.set(prefix + "rope.scaling.attn_factor", rope.loudness);
}

}  // namespace ferry::recipes
