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
      {"Q4_0", kQ4_0, kMostlyQ4_0},
      {"Q4_1", kQ4_1, kMostlyQ4_1},
      {"Q5_0", kQ5_0, kMostlyQ5_0},
      {"Q5_1", kQ5_1, kMostlyQ5_1},
      {"Q8_0", kQ8_0, kMostlyQ8_0},
      {"Q2_K", kQ2_K, kMostlyQ2_K},
      {.name = "Q2_K_S", .base = kQ2_K, .file_type = kMostlyQ2_K_S, .needs_importance = true},
      {"Q3_K_S", kQ3_K, kMostlyQ3_K_S},
      {"Q3_K_M", kQ3_K, kMostlyQ3_K_M, "Q3_K"},
      {"Q3_K_L", kQ3_K, kMostlyQ3_K_L},
      {"Q4_K_S", kQ4_K, kMostlyQ4_K_S},
      {"Q4_K_M", kQ4_K, kMostlyQ4_K_M, "Q4_K"},
      {"Q5_K_S", kQ5_K, kMostlyQ5_K_S},
      {"Q5_K_M", kQ5_K, kMostlyQ5_K_M, "Q5_K"},
      {"Q6_K", kQ6_K, kMostlyQ6_K},
      {"IQ4_NL", kIQ4_NL, kMostlyIQ4_NL},
      {"IQ4_XS", kIQ4_XS, kMostlyIQ4_XS},
      {"TQ1_0", kTQ1_0, kMostlyTQ1_0},
      {"TQ2_0", kTQ2_0, kMostlyTQ2_0},
      {"MXFP4_MOE", kMXFP4, kMostlyMXFP4_MOE, "MXFP4"},
      {"F16", DType::kF16, kMostlyF16},
      {"BF16", DType::kBF16, kMostlyBF16},
      {"F32", DType::kF32, kAllF32},
  };
  return all;
}

class MixSet {
 public:
  constexpr MixSet(std::initializer_list<FileType> members) {
    for (const FileType member : members) bits_ |= uint64_t{1} << member;
  }
  bool is_empty_or_has(FileType mix) const { return bits_ == 0 || ((bits_ >> mix) & 1) != 0; }

 private:
  uint64_t bits_ = 0;
};

// A rule gives `type` to a tensor if the tensor has `role`, all the Fact bits in `facts` hold, and the job's mix is one
// of `mixes`.
struct Rule {
  std::optional<Role> role;  // Empty for every role.
  uint32_t facts;
  MixSet mixes;  // Empty for every mix.
  Encoding type;
};

using enum Role;

// The first rule that applies gives the type. If no rule applies, the tensor gets the mix's base type.
constexpr Rule kRules[] = {
    {kHead, 0, {kMostlyQ8_0, kMostlyMXFP4_MOE}, kQ8_0},
    {kHead, kFalcon, {}, kQ8_0},
    {kHead, kUnfitRows, {}, kQ8_0},
    {kHead, 0, {}, kQ6_K},

    {{}, kExpertStack, {kMostlyMXFP4_MOE}, kMXFP4},
    {{}, 0, {kMostlyMXFP4_MOE}, kQ8_0},

    {kEmbedding, 0, {kMostlyTQ1_0, kMostlyTQ2_0}, kQ4_K},

    {kKey, kEightExperts, {}, kQ8_0},

    {kValue, kEightExperts, {}, kQ8_0},
    {kValue, kMoreBits, {kMostlyQ4_K_M, kMostlyQ5_K_M}, kQ6_K},
    {kValue, kSeventyB, {kMostlyQ2_K, kMostlyQ3_K_S, kMostlyQ3_K_M, kMostlyQ4_K_S, kMostlyQ4_K_M}, kQ5_K},
    {kValue, kSeventyB | kGrouped, {kMostlyQ2_K_S}, kQ5_K},
    {kValue, kGrouped, {kMostlyQ2_K, kMostlyQ2_K_S}, kQ4_K},
    {kValue, 0, {kMostlyQ2_K}, kQ3_K},
    {kValue, kFirstTwo, {kMostlyQ3_K_M}, kQ5_K},
    {kValue, 0, {kMostlyQ3_K_M}, kQ4_K},
    {kValue, 0, {kMostlyQ3_K_L}, kQ5_K},
    {kValue, kFirstFour, {kMostlyQ4_K_S}, kQ5_K},
    {kValue, kGrouped, {kMostlyIQ4_NL, kMostlyIQ4_XS}, kQ5_K},

    {kAttentionOutput, kFalcon, {kMostlyQ2_K}, kQ2_K},
    {kAttentionOutput, kFalcon, {kMostlyQ3_K_S, kMostlyQ3_K_M}, kQ3_K},
    {kAttentionOutput, kFalcon, {kMostlyQ3_K_L, kMostlyQ4_K_S, kMostlyQ4_K_M}, kQ4_K},
    {kAttentionOutput, kFalcon, {kMostlyIQ4_NL}, kIQ4_NL},
    {kAttentionOutput, kFalcon, {kMostlyIQ4_XS}, kIQ4_XS},
    {kAttentionOutput,
     kEightExperts,
     {kMostlyQ2_K, kMostlyQ3_K_S, kMostlyQ3_K_M, kMostlyQ4_K_S, kMostlyQ4_K_M, kMostlyIQ4_NL, kMostlyIQ4_XS},
     kQ5_K},
    {kAttentionOutput, kEightExperts, {kMostlyQ3_K_L}, kQ3_K},
    {kAttentionOutput, 0, {kMostlyQ2_K}, kQ3_K},
    {kAttentionOutput, 0, {kMostlyQ3_K_M}, kQ4_K},
    {kAttentionOutput, 0, {kMostlyQ3_K_L}, kQ5_K},

    {kDown, kImportance | kFirstEighth, {kMostlyQ4_0}, kQ4_1},
    {kDown, kImportance | kFirstEighth, {kMostlyQ5_0}, kQ5_1},
    {kDown, 0, {kMostlyQ2_K}, kQ3_K},
    {kDown, kFirstEighth, {kMostlyQ2_K_S}, kQ4_K},
    {kDown, kFirstSixteenth, {kMostlyQ3_K_M}, kQ5_K},
    {kDown, kMoreBits, {kMostlyQ3_K_M}, kQ4_K},
    {kDown, kFalcon, {kMostlyQ3_K_M}, kQ3_K},
    {kDown, 0, {kMostlyQ3_K_M}, kQ4_K},
    {kDown, kFalcon, {kMostlyQ3_K_L, kMostlyQ4_K_S}, kQ4_K},
    {kDown, 0, {kMostlyQ3_K_L}, kQ5_K},
    {kDown, kFirstEighth, {kMostlyQ4_K_S}, kQ5_K},
    {kDown, kFirstSixteenth, {kMostlyQ4_K_M}, kQ6_K},
    {kDown, kFalcon | kMoreBits, {kMostlyQ4_K_M}, kQ5_K},
    {kDown, kMoreBits, {kMostlyQ4_K_M, kMostlyQ5_K_M}, kQ6_K},
    {kDown, kImportance, {kMostlyIQ4_NL}, kIQ4_NL},
    {kDown, kImportance, {kMostlyIQ4_XS}, kIQ4_XS},
    {kDown, kFirstEighth, {kMostlyIQ4_NL, kMostlyIQ4_XS}, kQ5_K},
};

constexpr std::pair<Encoding, Encoding> kFallbacks[] = {
    {kQ2_K, kQ4_0}, {kQ3_K, kQ4_0},     {kQ4_K, kQ5_0},  {kQ5_K, kQ5_1},
    {kQ6_K, kQ8_0}, {kIQ4_XS, kIQ4_NL}, {kTQ1_0, kQ4_0}, {kTQ2_0, kQ4_0},
};

constexpr std::string_view kOnlyRead = "IQ1, IQ2 and IQ3 are only read, as they have no encoder";

}  // namespace

const Mix* mix_named(std::string_view name) {
  const std::string wanted = lower_case(trimmed(name));
  for (const Mix& mix : mixes()) {
    if (wanted == lower_case(mix.name) || (!wanted.empty() && wanted == lower_case(mix.alias)) ||
        wanted == std::to_string(int{mix.file_type})) {
      return &mix;
    }
  }
  return nullptr;
}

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

uint32_t facts_of_position(uint64_t index, uint64_t count) {
  const bool more_bits = index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
  return fact_if(index < 2, kFirstTwo) | fact_if(index < 4, kFirstFour) | fact_if(index < count / 16, kFirstSixteenth) |
         fact_if(index < count / 8, kFirstEighth) | fact_if(more_bits, kMoreBits);
}

Encoding type_in(const Mix& mix, Role role, uint32_t facts) {
  for (const Rule& rule : kRules) {
    if (rule.role.value_or(role) == role && (facts & rule.facts) == rule.facts &&
        rule.mixes.is_empty_or_has(mix.file_type)) {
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
