// The rules are those of llama.cpp's src/llama-quant.cpp, at build 9222.
#include "targets/gguf/llama_mixes.h"

#include <utility>
#include <vector>

#include "base/fail.h"
#include "encodings/ggml.h"

namespace ferry::llama_quantize {
namespace {

const std::vector<Mix>& mixes() {
  static const std::vector<Mix> all = {
      {"Q4_0", kQ4_0, 2},
      {"Q4_1", kQ4_1, 3},
      {"Q5_0", kQ5_0, 8},
      {"Q5_1", kQ5_1, 9},
      {"Q8_0", kQ8_0, 7},
      {"Q2_K", kQ2_K, 10},
      {.name = "Q2_K_S", .base = kQ2_K, .file_type = 21, .needs_importance = true},
      {"Q3_K_S", kQ3_K, 11},
      {"Q3_K_M", kQ3_K, 12, "Q3_K"},
      {"Q3_K_L", kQ3_K, 13},
      {"Q4_K_S", kQ4_K, 14},
      {"Q4_K_M", kQ4_K, 15, "Q4_K"},
      {"Q5_K_S", kQ5_K, 16},
      {"Q5_K_M", kQ5_K, 17, "Q5_K"},
      {"Q6_K", kQ6_K, 18},
      {"IQ4_NL", kIQ4_NL, 25},
      {"IQ4_XS", kIQ4_XS, 30},
      {"TQ1_0", kTQ1_0, 36},
      {"TQ2_0", kTQ2_0, 37},
      {"MXFP4_MOE", kMXFP4, 38, "MXFP4"},
      {"F16", DType::kF16, 1},
      {"BF16", DType::kBF16, 32},
      {"F32", DType::kF32, 0},
  };
  return all;
}

struct Rule {
  std::optional<Role> role;  // Empty for all.
  uint32_t facts;            // All of which must hold.
  std::string_view mixes;    // With spaces between them. Empty for all.
  Encoding type;
};

using enum Role;

// The first that applies gives the type. With none, it is the mix's base type.
constexpr Rule kRules[] = {
    {kHead, 0, "Q8_0 MXFP4_MOE", kQ8_0},
    {kHead, kFalcon, "", kQ8_0},
    {kHead, kUnfitRows, "", kQ8_0},
    {kHead, 0, "", kQ6_K},

    {{}, kExpertStack, "MXFP4_MOE", kMXFP4},
    {{}, 0, "MXFP4_MOE", kQ8_0},

    {kEmbedding, 0, "TQ1_0 TQ2_0", kQ4_K},

    {kKey, kEightExperts, "", kQ8_0},

    {kValue, kEightExperts, "", kQ8_0},
    {kValue, kFavoured, "Q4_K_M Q5_K_M", kQ6_K},
    {kValue, kSeventyB, "Q2_K Q3_K_S Q3_K_M Q4_K_S Q4_K_M", kQ5_K},
    {kValue, kSeventyB | kGrouped, "Q2_K_S", kQ5_K},
    {kValue, kGrouped, "Q2_K Q2_K_S", kQ4_K},
    {kValue, 0, "Q2_K", kQ3_K},
    {kValue, kFirstTwo, "Q3_K_M", kQ5_K},
    {kValue, 0, "Q3_K_M", kQ4_K},
    {kValue, 0, "Q3_K_L", kQ5_K},
    {kValue, kFirstFour, "Q4_K_S", kQ5_K},
    {kValue, kGrouped, "IQ4_NL IQ4_XS", kQ5_K},

    {kAttentionOutput, kFalcon, "Q2_K", kQ2_K},
    {kAttentionOutput, kFalcon, "Q3_K_S Q3_K_M", kQ3_K},
    {kAttentionOutput, kFalcon, "Q3_K_L Q4_K_S Q4_K_M", kQ4_K},
    {kAttentionOutput, kFalcon, "IQ4_NL", kIQ4_NL},
    {kAttentionOutput, kFalcon, "IQ4_XS", kIQ4_XS},
    {kAttentionOutput, kEightExperts, "Q2_K Q3_K_S Q3_K_M Q4_K_S Q4_K_M IQ4_NL IQ4_XS", kQ5_K},
    {kAttentionOutput, kEightExperts, "Q3_K_L", kQ3_K},
    {kAttentionOutput, 0, "Q2_K", kQ3_K},
    {kAttentionOutput, 0, "Q3_K_M", kQ4_K},
    {kAttentionOutput, 0, "Q3_K_L", kQ5_K},

    {kDown, kImportance | kFirstEighth, "Q4_0", kQ4_1},
    {kDown, kImportance | kFirstEighth, "Q5_0", kQ5_1},
    {kDown, 0, "Q2_K", kQ3_K},
    {kDown, kFirstEighth, "Q2_K_S", kQ4_K},
    {kDown, kFirstSixteenth, "Q3_K_M", kQ5_K},
    {kDown, kFavoured, "Q3_K_M", kQ4_K},
    {kDown, kFalcon, "Q3_K_M", kQ3_K},
    {kDown, 0, "Q3_K_M", kQ4_K},
    {kDown, kFalcon, "Q3_K_L Q4_K_S", kQ4_K},
    {kDown, 0, "Q3_K_L", kQ5_K},
    {kDown, kFirstEighth, "Q4_K_S", kQ5_K},
    {kDown, kFirstSixteenth, "Q4_K_M", kQ6_K},
    {kDown, kFalcon | kFavoured, "Q4_K_M", kQ5_K},
    {kDown, kFavoured, "Q4_K_M Q5_K_M", kQ6_K},
    {kDown, kImportance, "IQ4_NL", kIQ4_NL},
    {kDown, kImportance, "IQ4_XS", kIQ4_XS},
    {kDown, kFirstEighth, "IQ4_NL IQ4_XS", kQ5_K},
};

constexpr std::pair<Encoding, Encoding> kFallbacks[] = {
    {kQ2_K, kQ4_0}, {kQ3_K, kQ4_0},     {kQ4_K, kQ5_0},  {kQ5_K, kQ5_1},
    {kQ6_K, kQ8_0}, {kIQ4_XS, kIQ4_NL}, {kTQ1_0, kQ4_0}, {kTQ2_0, kQ4_0},
};

bool has_word(std::string_view words, std::string_view word) {
  while (!words.empty()) {
    const size_t end = std::min(words.find(' '), words.size());
    if (words.substr(0, end) == word) return true;
    words.remove_prefix(std::min(end + 1, words.size()));
  }
  return false;
}

constexpr std::string_view kOnlyRead = "IQ1, IQ2 and IQ3 are only read, as they have no encoder";

const Mix* mix_named(std::string_view name) {
  const std::string wanted = lower_case(trimmed(name));
  for (const Mix& mix : mixes()) {
    if (wanted == lower_case(mix.name) || (!wanted.empty() && wanted == lower_case(mix.alias)) ||
        wanted == std::to_string(mix.file_type)) {
      return &mix;
    }
  }
  return nullptr;
}

}  // namespace

std::span<const Mix> all_mixes() { return mixes(); }

const Mix& find_mix(std::string_view name) {
  if (const Mix* mix = mix_named(name)) return *mix;
  std::string names;
  for (const Mix& mix : mixes()) (names += names.empty() ? "" : ", ") += mix.name;
  fail<std::invalid_argument>("--quantize takes {}, and not {}; {}", names, quote(name),
                              lower_case(name) == "copy" ? "to copy, leave it out" : kOnlyRead);
}

const Mix* plain_mix(DType dtype) {
  for (const Mix& mix : mixes()) {
    if (mix.base == dtype) return &mix;
  }
  return nullptr;
}

Encoding find_type(std::string_view name) {
  const std::optional<Encoding> wanted = find_encoding(name);
  std::string names;
  std::optional<Encoding> last;
  for (const Mix& mix : mixes()) {
    if (mix.base == wanted) return mix.base;
    if (mix.base != std::exchange(last, mix.base)) (names += names.empty() ? "" : ", ") += mix.base.name();
  }
  fail<std::invalid_argument>("a tensor can be given {}, and not {}; {}", names, quote(name),
                              mix_named(name) != nullptr ? "that is the name of a mix, for a whole model" : kOnlyRead);
}

uint32_t facts_of_place(uint64_t index, uint64_t count) {
  const bool favoured = index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
  return fact_if(index < 2, kFirstTwo) | fact_if(index < 4, kFirstFour) | fact_if(index < count / 16, kFirstSixteenth) |
         fact_if(index < count / 8, kFirstEighth) | fact_if(favoured, kFavoured);
}

Encoding type_in(const Mix& mix, Role role, uint32_t facts) {
  for (const Rule& rule : kRules) {
    if (rule.role.value_or(role) == role && (facts & rule.facts) == rule.facts &&
        (rule.mixes.empty() || has_word(rule.mixes, mix.name))) {
      return rule.type;
    }
  }
  return mix.base;
}

std::optional<Encoding> fallback_for(Encoding type) {
  for (const auto& [unfit, fallback] : kFallbacks) {
    if (type == unfit) return fallback;
  }
  return std::nullopt;
}

}  // namespace ferry::llama_quantize
