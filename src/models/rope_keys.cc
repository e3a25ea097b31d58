// GGUF has keys for linear scaling and for YaRN, but in most architectures llama.cpp has YaRN's betas built in. Llama
// 3's scaling, LongRoPE and any other YaRN are written as the tensor rope_freqs.weight, which lists the factor for each
// frequency. When a GGUF is read, that tensor becomes YaRN again if kYarnKey describes it.
#include "models/rope_keys.h"

#include <algorithm>
#include <cmath>

namespace ferry::models {
namespace {

// If YaRN is stored as frequency factors, this key keeps its parameters so that config.json can be restored: the
// factor, the original context length, beta_fast, beta_slow, and `truncate` as 0 or 1.
constexpr const char* kYarnKey = "general.tensorferry.yarn";

// Whether llama.cpp's YaRN, which always truncates, has the frequencies of `rope` when it uses these betas.
bool has_yarn_of(const Rope& rope, uint64_t dims, float beta_fast, float beta_slow) {
  const Rope runtime{.theta = rope.theta,
                     .factor = rope.factor,
                     .original_context = rope.original_context,
                     .beta_fast = beta_fast,
                     .beta_slow = beta_slow};
  return same_factors(yarn_factors(rope, dims / 2), yarn_factors(runtime, dims / 2));
}

// Returns the YaRN that kYarnKey describes, provided that it reproduces the frequency factors of `stored`.
std::optional<Rope> recorded_yarn(const Metadata& metadata, const Rope& stored) {
  const std::vector<float> record = metadata.get<std::vector<float>>(kYarnKey).value_or(std::vector<float>());
  const auto is_in_range = [](float number) { return number >= 0 && number < 0x1p31F; };
  if (record.size() != 5 || !std::ranges::all_of(record, is_in_range)) return std::nullopt;
  const Rope yarn{.theta = stored.theta,
                  .scaling = Rope::Scaling::kYarn,
                  .factor = record[0],
                  .original_context = static_cast<uint32_t>(record[1]),
                  .attention_factor = stored.attention_factor / yarn_attention_factor(record[0]),
                  .beta_fast = record[2],
                  .beta_slow = record[3],
                  .truncates = record[4] != 0};
  if (!same_factors(yarn_factors(yarn, stored.freq_factors.size()), stored.freq_factors)) return std::nullopt;
  return yarn;
}

}  // namespace

Rope rope_keys(Keys& keys, uint64_t dims, const RopeSupport& support) {
  Rope rope = keys.to_gguf() ? rope_from_config(keys.config(), dims, keys) : rope_from_gguf(dims, support, keys);
  keys.to_gguf() ? rope_to_gguf(rope, dims, support, keys) : rope_to_config(rope, keys.config());
  return rope;
}

void rope_to_gguf(const Rope& rope, uint64_t dims, const RopeSupport& support, Keys& keys) {
  using enum Rope::Scaling;
  const auto set_attention_factor = [&](float factor) {
    if (factor != 1) keys.set("rope.scaling.attn_factor", factor);
  };
  keys.set("rope.freq_base", rope.theta);
  if (rope.scaling == kNone) return;
  if (rope.scaling == kFreqFactors) {
    if (!support.reads_rope_freqs)
      return inexact(keys, "llama.cpp has no llama3 or longrope scaling for this architecture, and runs with none");
    set_attention_factor(rope.attention_factor);
    return keys.set_vector(kRopeFreqsName, rope.freq_factors);
  }
  const Rope& betas = support.reads_yarn_betas ? rope : Rope();
  if (rope.scaling == kYarn && !has_yarn_of(rope, dims, betas.beta_fast, betas.beta_slow)) {
    if (support.reads_rope_freqs) {
      set_attention_factor(rope.attention_factor * yarn_attention_factor(rope.factor));
      keys.model().keys.set(kYarnKey, std::vector{rope.factor, static_cast<float>(rope.original_context),
                                                  rope.beta_fast, rope.beta_slow, rope.truncates ? 1.0F : 0.0F});
      return keys.set_vector(kRopeFreqsName, yarn_factors(rope, dims / 2));
    }
    inexact(keys, "for this architecture, llama.cpp takes YaRN's beta_fast, beta_slow and truncate as {}, {} and true",
            betas.beta_fast, betas.beta_slow);
  }
  keys.set("rope.scaling.type", std::string(rope.scaling == kYarn ? "yarn" : "linear"));
  keys.set("rope.scaling.factor", rope.factor);
  if (rope.scaling == kYarn) keys.set("rope.scaling.original_context_length", rope.original_context);
  if (rope.scaling == kYarn && support.reads_yarn_betas) {
    keys.set("rope.scaling.yarn_beta_fast", rope.beta_fast);
    keys.set("rope.scaling.yarn_beta_slow", rope.beta_slow);
  }
  set_attention_factor(rope.attention_factor);
}

Rope rope_from_gguf(uint64_t dims, const RopeSupport& support, Keys& keys) {
  using enum Rope::Scaling;
  const auto real = [&](std::string_view key, float absent) {
    const float value = keys.get<float>(key).value_or(absent);
    if (!(value >= 0) || std::isinf(value))
      fail<FormatError>("metadata key {} is {}", quote(keys.full_name(key)), value);
    return value == 0 ? absent : value;
  };
  // llama.cpp ignores these keys in every architecture that has a family.
  keys.ignore({"rope.scaling.finetuned", "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_ext_factor"});
  const auto context = static_cast<uint32_t>(keys.config().size("max_position_embeddings"));
  Rope rope{.theta = real("rope.freq_base", Rope().theta),
            .factor = real("rope.scaling.factor", real("rope.scale_linear", 1)),
            .original_context = keys.get<uint32_t>("rope.scaling.original_context_length").value_or(context),
            .attention_factor = real("rope.scaling.attn_factor", 1),
            .beta_fast = real("rope.scaling.yarn_beta_fast", Rope().beta_fast),
            .beta_slow = real("rope.scaling.yarn_beta_slow", Rope().beta_slow)};
  if (rope.original_context == 0) rope.original_context = context;
  if (support.reads_rope_freqs) rope.freq_factors = keys.get_vector(kRopeFreqsName, dims / 2);
  const std::string name = keys.get<std::string>("rope.scaling.type").value_or("linear");
  if (name == "yarn") rope.scaling = kYarn;
  if (name == "linear" && rope.factor != 1) rope.scaling = kLinear;
  if (name != "yarn" && name != "linear" && name != "none")
    fail<UnsupportedError>("tensorferry cannot translate the RoPE scaling {}", quote(name));
  if (rope.freq_factors.empty()) {
    if (name != "yarn" && rope.attention_factor != 1)
      fail<UnsupportedError>("tensorferry cannot translate an attn_factor with the RoPE scaling {}", quote(name));
    return rope;
  }
  if (rope.scaling == kYarn)
    fail<UnsupportedError>("transformers cannot apply both {} and YaRN", quote(kRopeFreqsName));
  if (rope.scaling == kLinear) {
    for (float& divisor : rope.freq_factors) divisor *= rope.factor;
  }
  if (!std::ranges::all_of(rope.freq_factors, [](float divisor) { return divisor > 0 && std::isfinite(divisor); }))
    fail<FormatError>("tensor {} has a value that is not above 0, or not finite", quote(kRopeFreqsName));
  rope.scaling = kFreqFactors;
  return recorded_yarn(keys.metadata(), rope).value_or(rope);
}

uint64_t partial_rotary_dim(Keys& keys, uint64_t head_dim) {
  constexpr std::string_view kDimsKey = "rope.dimension_count";
  Hyperparameters& config = keys.config();
  const auto size = static_cast<double>(head_dim);
  // transformers multiplies in f64 and rounds down.
  const uint64_t dims = keys.to_gguf() ? static_cast<uint64_t>(std::clamp(rotary_share(config), 0.0, 2.0) * size)
                                       : keys.get_size(kDimsKey, head_dim);
  config.require(dims != 0 && dims % 2 == 0 && dims <= head_dim,
                 fmt::format("a RoPE over {} of a head's {} dimensions, which must be an even number", dims, head_dim));
  if (keys.to_gguf()) {
    keys.set_count(kDimsKey, dims);
    return dims;
  }
  // A share that has no short decimal form is rounded up, so that transformers' product does not fall short.
  auto share = static_cast<float>(static_cast<double>(dims) / size);
  config.set("partial_rotary_factor", json_real(share));
  while (rotary_share(config) * size < static_cast<double>(dims))
    config.set("partial_rotary_factor", json_real(share = std::nextafter(share, 2.0F)));
  return dims;
}

void whole_rotary_dim(Keys& keys, uint64_t head_dim) {
  keys.derived("rope.dimension_count", head_dim);
  if (keys.to_gguf() && rotary_share(keys.config()) != 1)
    inexact(keys.context(), "the output cannot hold partial_rotary_factor, and rotates the whole of each head");
}

}  // namespace ferry::models
