// Translates RoPE settings between config.json and GGUF.
//
// RoPE rotates pair j of each head at the frequency theta^(-2j / head_dim). Every scaling for a longer context divides
// each of those frequencies by some factor. GGUF has keys for linear scaling and for YaRN with its default betas. Llama
// 3's scaling, LongRoPE and any other YaRN are written as the tensor rope_freqs.weight, which lists the factor for each
// frequency.
//
// When a GGUF is converted to a folder, that tensor becomes YaRN if kYarnKey describes it, Llama 3's scaling if a
// search finds parameters that reproduce it, and otherwise LongRoPE, which can hold any factors.
#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ferry::models {
namespace {

using Scaling = Rope::Scaling;

// If YaRN is stored as frequency factors, this key keeps its parameters so that config.json can be restored: the
// factor, the original context length, beta_fast, beta_slow, and `truncate` as 0 or 1.
constexpr const char* kYarnKey = "general.tensorferry.yarn";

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
    for (const float high : {4.0F, 2.0F, 8.0F, 32.0F}) {
      for (uint32_t step = 0; step < 24; ++step) {
        const Llama3Scaling llama3{factor, 1, high, 1U << (13 + step) % 24};
        if (std::ranges::equal(llama3_factors(llama3, rope.theta, rope.freq_factors.size()), rope.freq_factors,
                               is_near))
          return llama3;
      }
    }
  }
  return std::nullopt;
}

float default_attention_factor(float factor, float weight = 1) {
  return factor <= 1 ? 1 : static_cast<float>(0.1 * weight * std::log(double{factor}) + 1);
}

// Returns the factors by which YaRN divides each of `count` frequencies, as transformers computes them.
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

// Whether the scaling is YaRN with frequencies other than those of the default betas, which llama.cpp has built in.
bool has_custom_yarn_betas(const Rope& rope, uint32_t head_dim) {
  const Rope usual{.theta = rope.theta, .factor = rope.factor, .original_context = rope.original_context};
  return rope.scaling == Scaling::kYarn &&
         !std::ranges::equal(yarn_factors(rope, head_dim / 2), yarn_factors(usual, head_dim / 2), is_near);
}

// Returns the YaRN that kYarnKey describes, provided that it reproduces the frequency factors of `stored`.
std::optional<Rope> recorded_yarn(const Metadata& metadata, const Rope& stored) {
  const std::vector<float> record = metadata.get<std::vector<float>>(kYarnKey).value_or(std::vector<float>());
  const auto is_in_range = [](float number) { return number >= 0 && number < 0x1p31F; };
  if (record.size() != 5 || !std::ranges::all_of(record, is_in_range)) return std::nullopt;
  const Rope yarn{.theta = stored.theta,
                  .scaling = Scaling::kYarn,
                  .factor = record[0],
                  .original_context = static_cast<uint32_t>(record[1]),
                  .attention_factor = stored.attention_factor / default_attention_factor(record[0]),
                  .beta_fast = record[2],
                  .beta_slow = record[3],
                  .truncates = record[4] != 0};
  if (!std::ranges::equal(yarn_factors(yarn, stored.freq_factors.size()), stored.freq_factors, is_near))
    return std::nullopt;
  return yarn;
}

std::string scaling_name(const Config& parameters) {
  const std::string name = text_of(parameters.find("rope_type"));
  return name.empty() ? text_of(parameters.find("type")) : name;
}

// Returns the RoPE parameters under `key` for one type of layer. transformers 5 nests them by the layer's type, while a
// flat object applies only to the layers with full attention.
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

void read_yarn(const Config& parameters, uint32_t context, Rope& rope) {
  rope.scaling = Scaling::kYarn;
  rope.factor = positive(parameters, "factor", static_cast<float>(context) / static_cast<float>(rope.original_context));
  const float usual = default_attention_factor(rope.factor);
  const float above = parameters.real("mscale").value_or(0);
  const float below = parameters.real("mscale_all_dim").value_or(0);
  const float implied = above > 0 && below > 0 ? default_attention_factor(rope.factor, above) /
                                                     default_attention_factor(rope.factor, below)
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

Rope rope_from_config(const Config& config, uint32_t head_dim, uint32_t context, const Leniency& leniency) {
  Config parameters = parameters_for(config, "rope_scaling", "full_attention");
  const Config newer = parameters_for(config, "rope_parameters", "full_attention");
  const std::string name = scaling_name(scaling_name(parameters).empty() ? newer : parameters);
  const bool hides_theta = !parameters.json().items.empty() && parameters.find("rope_theta") == nullptr &&
                           config.part("rope_parameters").find("rope_theta") != nullptr;
  parameters.add_defaults(newer.json());
  const float outer_theta = config.real("rope_theta").value_or(Rope().theta);
  Rope rope{.theta = positive(parameters, "rope_theta", outer_theta)};
  if (hides_theta && rope.theta != outer_theta) {
    inexact(leniency,
            "the config has rope_scaling beside rope_parameters, so transformers 5 takes the rope_theta {} and the "
            "output {}; move the scaling into rope_parameters",
            outer_theta, rope.theta);
  }
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.original_context = config.count(kOriginal).value_or(parameters.count(kOriginal).value_or(context));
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
    rope.freq_factors = llama3_factors(llama3, rope.theta, head_dim / 2);
  } else if (name == "longrope" && parameters.find("attention_factor") != nullptr &&
             parameters.find("short_factor") != nullptr &&
             std::ranges::equal(parameters.list("short_factor"), parameters.list("long_factor"), {}, &Json::text,
                                &Json::text)) {
    rope.scaling = Scaling::kFreqFactors;
    rope.attention_factor = positive(parameters, "attention_factor");
    for (const Json& item : parameters.list("short_factor"))
      rope.freq_factors.push_back(parse_number<float>(item.text).value_or(0));
    if (rope.freq_factors.size() != head_dim / 2 ||
        !std::ranges::all_of(rope.freq_factors, [](float d) { return d > 0 && std::isfinite(d); }))
      parameters.refuse("short_factor", fmt::format("{} numbers above 0", head_dim / 2));
  } else if (!name.empty() && name != "default") {
    inexact(leniency, "the output cannot hold the RoPE scaling {}, and runs with none", quote(name));
  }
  if (parameters.real("partial_rotary_factor").value_or(config.real("partial_rotary_factor").value_or(1)) != 1)
    inexact(leniency, "the output cannot hold partial_rotary_factor, and rotates the whole of each head");
  return rope;
}

std::optional<float> local_base_freq_from_config(const Config& config, const Leniency& leniency) {
  Config parameters = parameters_for(config, "rope_scaling", "sliding_attention");
  parameters.add_defaults(parameters_for(config, "rope_parameters", "sliding_attention").json());
  if (const std::string name = scaling_name(parameters); !name.empty() && name != "default")
    inexact(leniency, "the output cannot hold the RoPE scaling {} of the sliding layers, and runs with none",
            quote(name));
  return parameters.find("rope_theta") != nullptr ? std::optional(positive(parameters, "rope_theta")) : std::nullopt;
}

void rope_to_config(const Rope& rope, uint32_t context, Json& config) {
  Json scaling;
  if (rope.scaling == Scaling::kFreqFactors) {
    scaling = freq_factors_to_config(rope, context);
  } else if (rope.scaling != Scaling::kNone) {
    scaling = json_object({{"rope_type", json_text(rope.scaling == Scaling::kYarn ? "yarn" : "linear")},
                           {"factor", json_real(rope.factor)}});
  }
  if (rope.scaling == Scaling::kYarn) {
    scaling.set("original_max_position_embeddings", json_integer(rope.original_context));
    if (!is_near(rope.attention_factor, 1))
      scaling.set("attention_factor", json_real(rope.attention_factor * default_attention_factor(rope.factor)));
    if (rope.beta_fast != Rope().beta_fast) scaling.set("beta_fast", json_real(rope.beta_fast));
    if (rope.beta_slow != Rope().beta_slow) scaling.set("beta_slow", json_real(rope.beta_slow));
    if (!rope.truncates) scaling.set("truncate", json_flag(false));
  }
  config.set("rope_theta", json_real(rope.theta));
  config.set("rope_scaling", std::move(scaling));
}

Rope rope_from_gguf(const Metadata& metadata, const std::string& prefix, uint32_t context,
                    std::vector<float> freq_factors) {
  const auto real = [&](const char* key, float absent) {
    const float value = metadata.get<float>(prefix + key).value_or(absent);
    if (!(value >= 0) || std::isinf(value)) fail<FormatError>("metadata key {} is {}", quote(prefix + key), value);
    return value == 0 ? absent : value;
  };
  Rope rope{
      .theta = real("rope.freq_base", Rope().theta),
      .factor = real("rope.scaling.factor", real("rope.scale_linear", 1)),
      .original_context = metadata.get<uint32_t>(prefix + "rope.scaling.original_context_length").value_or(context),
      .attention_factor = real("rope.scaling.attn_factor", 1),
      .beta_fast = real("rope.scaling.yarn_beta_fast", Rope().beta_fast),
      .beta_slow = real("rope.scaling.yarn_beta_slow", Rope().beta_slow),
      .freq_factors = std::move(freq_factors)};
  const std::string name = metadata.get<std::string>(prefix + "rope.scaling.type").value_or("linear");
  if (name == "yarn") rope.scaling = Scaling::kYarn;
  if (name == "linear" && rope.factor != 1) rope.scaling = Scaling::kLinear;
  if (name != "yarn" && name != "linear" && name != "none")
    fail<UnsupportedError>("tensorferry cannot translate the RoPE scaling {}", quote(name));
  if (rope.freq_factors.empty()) {
    if (name != "yarn" && rope.attention_factor != 1)
      fail<UnsupportedError>("tensorferry cannot translate an attn_factor with the RoPE scaling {}", quote(name));
    return rope;
  }
  if (rope.scaling == Scaling::kYarn)
    fail<UnsupportedError>("transformers cannot apply both {} and YaRN", quote(kRopeFreqsName));
  if (rope.scaling == Scaling::kLinear) {
    for (float& divisor : rope.freq_factors) divisor *= rope.factor;
  }
  if (!std::ranges::all_of(rope.freq_factors, [](float divisor) { return divisor > 0 && std::isfinite(divisor); }))
    fail<FormatError>("tensor {} has a value that is not above 0, or not finite", quote(kRopeFreqsName));
  rope.scaling = Scaling::kFreqFactors;
  return recorded_yarn(metadata, rope).value_or(rope);
}

std::vector<float> rope_to_gguf(const Rope& rope, uint32_t head_dim, bool reads_rope_freqs, const std::string& prefix,
                                Metadata& metadata, const Leniency& leniency) {
  const auto set_attention_factor = [&](float factor) {
    if (factor != 1) metadata.set(prefix + "rope.scaling.attn_factor", factor);
  };
  metadata.set(prefix + "rope.freq_base", rope.theta);
  if (rope.scaling == Scaling::kNone) return {};
  if (rope.scaling == Scaling::kFreqFactors) {
    if (!reads_rope_freqs) {
      inexact(leniency, "llama.cpp has no llama3 or longrope scaling for this architecture, and runs with none");
      return {};
    }
    set_attention_factor(rope.attention_factor);
    return rope.freq_factors;
  }
  // GGUF has keys for YaRN's betas, but llama.cpp does not read them for any architecture that has a recipe.
  if (has_custom_yarn_betas(rope, head_dim)) {
    if (reads_rope_freqs) {
      set_attention_factor(rope.attention_factor * default_attention_factor(rope.factor));
      metadata.set(kYarnKey, std::vector{rope.factor, static_cast<float>(rope.original_context), rope.beta_fast,
                                         rope.beta_slow, rope.truncates ? 1.0F : 0.0F});
      return yarn_factors(rope, head_dim / 2);
    }
    inexact(leniency,
            "for this architecture, llama.cpp takes YaRN's beta_fast, beta_slow and truncate as 32, 1 and true");
  }
  metadata.set(prefix + "rope.scaling.type", std::string(rope.scaling == Scaling::kYarn ? "yarn" : "linear"));
  metadata.set(prefix + "rope.scaling.factor", rope.factor);
  if (rope.scaling == Scaling::kYarn)
    metadata.set(prefix + "rope.scaling.original_context_length", rope.original_context);
  set_attention_factor(rope.attention_factor);
  return {};
}

}  // namespace ferry::models
