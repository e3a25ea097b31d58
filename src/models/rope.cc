// Reads and writes the RoPE settings of config.json.
//
// RoPE rotates pair j of each head at the frequency theta^(-2j / head_dim). Every scaling for a longer context divides
// each of those frequencies by some factor. A bare list of such factors is written as Llama 3's scaling if a search
// finds parameters that reproduce it, and otherwise as LongRoPE, which can hold any factors.
#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ferry::models {
namespace {

using Scaling = Rope::Scaling;

bool is_near(float a, float b) { return std::abs(a - b) <= 1e-5F * b; }

// Llama 3's scaling. A frequency that makes fewer than `low` turns within the original context is divided by `factor`,
// one that makes more than `high` turns is unchanged, and those in between are interpolated.
struct Llama3Scaling {
  float factor;
  float low;
  float high;
  uint32_t original_context;
};

std::vector<float> llama3_factors(const Llama3Scaling& llama3, double theta, size_t count) {
  std::vector<float> freq_factors;
  for (size_t j = 0; j < count; ++j) {
    const double wavelength =
        2 * std::numbers::pi * std::pow(theta, static_cast<double>(j) / static_cast<double>(count));
    const double turns = llama3.original_context / wavelength;
    const double kept = turns <= llama3.low    ? 0
                        : turns >= llama3.high ? 1
                                               : (turns - llama3.low) / (llama3.high - llama3.low);
    freq_factors.push_back(static_cast<float>(1 / ((1 - kept) / llama3.factor + kept)));
  }
  return freq_factors;
}

// Searches for parameters of Llama 3's scaling that reproduce `rope.freq_factors`. It tries only the round values that
// real models use, and tries Llama 3's own context length, 8,192, first.
std::optional<Llama3Scaling> find_llama3_scaling(const Rope& rope) {
  for (const float factor : {std::ranges::max(rope.freq_factors), 8.0F, 32.0F, 16.0F, 4.0F, 2.0F}) {
    for (uint32_t step = 0; step < 24; ++step) {
      for (const float high : {4.0F, 2.0F, 8.0F, 32.0F, 1.0F}) {
        const Llama3Scaling llama3{factor, 1, high, 1U << (13 + step) % 24};
        if (same_factors(llama3_factors(llama3, rope.theta, rope.freq_factors.size()), rope.freq_factors))
          return llama3;
      }
    }
  }
  return std::nullopt;
}

std::string scaling_name(const Config& parameters) {
  const std::string name = text_of(parameters.find("rope_type"));
  return name.empty() ? text_of(parameters.find("type")) : name;
}

bool is_nested(const Config& parameters) {
  return parameters.find("full_attention") != nullptr || parameters.find("sliding_attention") != nullptr;
}

// Returns the RoPE parameters under `key` for one type of layer.
Config parameters_for(const Config& config, std::string_view key, std::string_view layer_type) {
  const Config all = config.part(key);
  return is_nested(all) || layer_type != "full_attention" ? all.part(layer_type) : all;
}

float positive(const Config& config, std::string_view key, std::optional<float> absent = {}) {
  const float value = config.real(key).value_or(absent.value_or(0));
  if (value <= 0) config.refuse(key, "above 0");
  return value;
}

void read_yarn(const Config& parameters, uint32_t context, Rope& rope) {
  rope.scaling = Scaling::kYarn;
  rope.factor = positive(parameters, "factor", static_cast<float>(context) / static_cast<float>(rope.original_context));
  const float usual = yarn_attention_factor(rope.factor);
  const float above = parameters.real("mscale").value_or(0);
  const float below = parameters.real("mscale_all_dim").value_or(0);
  const float implied = above > 0 && below > 0
                            ? yarn_attention_factor(rope.factor, above) / yarn_attention_factor(rope.factor, below)
                            : usual;
  rope.attention_factor = positive(parameters, "attention_factor", implied) / usual;
  // transformers treats a beta of 0 as absent.
  if (parameters.real("beta_fast").value_or(0) != 0) rope.beta_fast = positive(parameters, "beta_fast");
  if (parameters.real("beta_slow").value_or(0) != 0) rope.beta_slow = positive(parameters, "beta_slow");
  rope.truncates = parameters.flag("truncate") != false;
  if (rope.theta <= 1) parameters.refuse("rope_theta", "above 1");
}

Json freq_factors_to_config(const Rope& rope, uint32_t context) {
  if (const std::optional<Llama3Scaling> llama3 =
          rope.attention_factor == 1 ? find_llama3_scaling(rope) : std::nullopt) {
    return json_object({{"rope_type", json_text("llama3")},
                        {"factor", json_real(llama3->factor)},
                        {"low_freq_factor", json_real(llama3->low)},
                        {"high_freq_factor", json_real(llama3->high)},
                        {"original_max_position_embeddings", json_integer(llama3->original_context)}});
  }
  // LongRoPE can hold any frequency factors.
  Json freq_factors = json_array();
  for (const float divisor : rope.freq_factors) freq_factors.items.push_back(json_real(divisor));
  return json_object({{"rope_type", json_text("longrope")},
                      {"factor", json_real(1)},
                      {"attention_factor", json_real(rope.attention_factor)},
                      {"original_max_position_embeddings", json_integer(context)},
                      {"short_factor", freq_factors},
                      {"long_factor", freq_factors}});
}

}  // namespace

float yarn_attention_factor(float factor, float mscale) {
  return factor <= 1 ? 1 : static_cast<float>(0.1 * mscale * std::log(double{factor}) + 1);
}

std::vector<float> yarn_factors(const Rope& rope, size_t count) {
  const auto pairs = static_cast<double>(count);
  const auto index_turning = [&](double turns) {
    return pairs * std::log(rope.original_context / (2 * std::numbers::pi * turns)) / std::log(double{rope.theta});
  };
  const double first = index_turning(rope.beta_fast);
  const double last = index_turning(rope.beta_slow);
  const double low = std::max(rope.truncates ? std::floor(first) : first, 0.0);
  const double high = std::min(rope.truncates ? std::ceil(last) : last, 2 * pairs - 1);
  std::vector<float> freq_factors;
  for (size_t j = 0; j < count; ++j) {
    const double scaled = std::clamp((static_cast<double>(j) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    freq_factors.push_back(static_cast<float>(1 / (scaled / rope.factor + 1 - scaled)));
  }
  return freq_factors;
}

bool same_factors(std::span<const float> a, std::span<const float> b) { return std::ranges::equal(a, b, is_near); }

Config rope_parameters(const Hyperparameters& config, std::string_view layer_type) {
  Config parameters = parameters_for(config.all(), "rope_scaling", layer_type);
  const std::string name = scaling_name(parameters);
  if (!name.empty()) parameters.set("rope_type", json_text(name));
  parameters.add_defaults(parameters_for(config.all(), "rope_parameters", layer_type).json());
  return parameters;
}

std::string rope_type(const Config& parameters) {
  const std::string name = scaling_name(parameters);
  return name == "default" ? "" : name;
}

double rotary_share(const Hyperparameters& config) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const Config parameters = rope_parameters(config);
  const Config& holder = parameters.find(kKey) != nullptr ? parameters : config.all();
  return holder.real(kKey) ? parse_number<double>(text_of(holder.find(kKey))).value_or(1) : 1;
}

Rope rope_from_config(const Hyperparameters& hyperparameters, uint64_t dims, const Leniency& leniency) {
  const Config& config = hyperparameters.all();
  const auto context = static_cast<uint32_t>(hyperparameters.size("max_position_embeddings"));
  const Config parameters = rope_parameters(hyperparameters);
  const std::string name = rope_type(parameters);
  const Config older = parameters_for(config, "rope_scaling", "full_attention");
  const bool hides_theta = !older.json().items.empty() && older.find("rope_theta") == nullptr &&
                           config.part("rope_parameters").find("rope_theta") != nullptr;
  const float outer_theta = config.real("rope_theta").value_or(Rope().theta);
  Rope rope{.theta = positive(parameters, "rope_theta", outer_theta)};
  if (hides_theta && rope.theta != outer_theta) {
    inexact(leniency,
            "the config has rope_scaling beside rope_parameters, so transformers 5 takes the rope_theta {} and the "
            "output {}; move the scaling into rope_parameters",
            outer_theta, rope.theta);
  }
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.original_context = parameters.count(kOriginal).value_or(context);
  // transformers prefers a key at the top level, unless the parameters are nested by the layer's type.
  if (!is_nested(config.part("rope_parameters")))
    rope.original_context = config.count(kOriginal).value_or(rope.original_context);
  if (rope.original_context == 0) parameters.refuse(kOriginal, "above 0");

  if (name == "linear") {
    rope.scaling = Scaling::kLinear;
    rope.factor = positive(parameters, "factor");
  } else if (name == "yarn") {
    read_yarn(parameters, context, rope);
  } else if (name == "llama3") {
    rope.scaling = Scaling::kFreqFactors;
    const Llama3Scaling llama3{positive(parameters, "factor", 8), positive(parameters, "low_freq_factor", 1),
                               positive(parameters, "high_freq_factor", 4), rope.original_context};
    rope.freq_factors = llama3_factors(llama3, rope.theta, dims / 2);
  } else if (name == "longrope" && parameters.find("attention_factor") != nullptr &&
             parameters.find("short_factor") != nullptr &&
             std::ranges::equal(parameters.list("short_factor"), parameters.list("long_factor"), {}, &Json::text,
                                &Json::text)) {
    rope.scaling = Scaling::kFreqFactors;
    rope.attention_factor = positive(parameters, "attention_factor");
    for (const Json& item : parameters.list("short_factor"))
      rope.freq_factors.push_back(parse_number<float>(item.text).value_or(0));
    if (rope.freq_factors.size() != dims / 2 ||
        !std::ranges::all_of(rope.freq_factors, [](float d) { return d > 0 && std::isfinite(d); }))
      parameters.refuse("short_factor", fmt::format("{} numbers above 0", dims / 2));
  } else if (!name.empty()) {
    inexact(leniency, "the output cannot hold the RoPE scaling {}, and runs with none", quote(name));
  }
  return rope;
}

std::optional<float> local_base_freq_from_config(const Hyperparameters& config, const Leniency& leniency) {
  const Config parameters = rope_parameters(config, "sliding_attention");
  if (const std::string name = rope_type(parameters); !name.empty())
    inexact(leniency, "the output cannot hold the RoPE scaling {} of the sliding layers, and runs with none",
            quote(name));
  return parameters.find("rope_theta") != nullptr ? std::optional(positive(parameters, "rope_theta")) : std::nullopt;
}

Json rope_scaling_of(const Rope& rope, const Hyperparameters& config) {
  Json scaling;
  if (rope.scaling == Scaling::kFreqFactors) {
    scaling = freq_factors_to_config(rope, static_cast<uint32_t>(config.size("max_position_embeddings")));
  } else if (rope.scaling != Scaling::kNone) {
    scaling = json_object({{"rope_type", json_text(rope.scaling == Scaling::kYarn ? "yarn" : "linear")},
                           {"factor", json_real(rope.factor)}});
  }
  if (rope.scaling == Scaling::kYarn) {
    scaling.set("original_max_position_embeddings", json_integer(rope.original_context));
    if (!is_near(rope.attention_factor, 1))
      scaling.set("attention_factor", json_real(rope.attention_factor * yarn_attention_factor(rope.factor)));
    if (rope.beta_fast != Rope().beta_fast) scaling.set("beta_fast", json_real(rope.beta_fast));
    if (rope.beta_slow != Rope().beta_slow) scaling.set("beta_slow", json_real(rope.beta_slow));
    if (!rope.truncates) scaling.set("truncate", json_flag(false));
  }
  return scaling;
}

void rope_to_config(const Rope& rope, Hyperparameters& config) {
  config.set("rope_theta", json_real(rope.theta));
  config.set("rope_scaling", rope_scaling_of(rope, config));
}

}  // namespace ferry::models
