// The rules are those of llama.cpp's src/llama-quant.cpp, at build 9222. In each table, the first rule that applies
// gives the type. If no rule applies, the tensor gets the mix's base type.
#include "targets/gguf/llama_rules.h"

#include <optional>
#include <span>

#include "encodings/ggml.h"

namespace ferry::llama_quantize {
namespace {

class MixSet {
 public:
  constexpr MixSet(std::initializer_list<FileType> members) {
    for (const FileType member : members) bits_ |= uint64_t{1} << member;
  }
  bool is_empty_or_has(FileType mix) const { return bits_ == 0 || ((bits_ >> mix) & 1) != 0; }

 private:
  uint64_t bits_ = 0;
};

// A rule gives `type` to a tensor if the tensor has `role`, the job's mix is one of `mixes`, all the Fact bits in
// `facts` hold, and none of those in `unless` does.
struct Rule {
  std::optional<Role> role;  // Empty for every role.
  uint32_t facts;
  MixSet mixes;  // Empty for every mix that uses the table.
  Encoding type;
  uint32_t unless = 0;
};

using enum Role;

constexpr MixSet kIq1Mixes = {kMostlyIQ1_S, kMostlyIQ1_M};
constexpr MixSet kLargerIq2Mixes = {kMostlyIQ2_S, kMostlyIQ2_M};

// The rules of the IQ1 and IQ2 mixes.
constexpr Rule kLowBitRules[] = {
    {kHead, kFalcon, {}, kQ8_0},
    {kHead, kUnfitRows, {}, kQ8_0},
    {kHead, 0, {}, kQ5_K},

    {kEmbedding, 0, kLargerIq2Mixes, kIQ3_S},
    {kEmbedding, 0, {}, kQ2_K},

    {kKey, kEightExperts, {}, kQ4_K},

    {kValue, kGrouped, {}, kQ4_K},
    {kValue, kFourOrMoreExperts, {}, kQ4_K},
    {kValue, 0, kLargerIq2Mixes, kIQ3_S},
    {kValue, 0, {}, kQ2_K},

    {kAttentionOutput, kEightExperts, {}, kQ5_K},
    {kAttentionOutput, 0, kIq1Mixes, kIQ2_XXS},
    {kAttentionOutput, 0, kLargerIq2Mixes, kIQ3_S},

    {kDown, kFirstEighth, kLargerIq2Mixes, kIQ3_S},
    {kDown, kFirstEighth, {}, kQ2_K},
};

// The rules of all other mixes.
constexpr Rule kRules[] = {
    {kHead, 0, {kMostlyQ8_0, kMostlyMXFP4_MOE}, kQ8_0},
    {kHead, kFalcon, {}, kQ8_0},
    {kHead, kUnfitRows, {}, kQ8_0},
    {kHead, 0, {kMostlyIQ3_XXS}, kQ5_K},
    {kHead, 0, {}, kQ6_K},

    {{}, kExpertStack, {kMostlyMXFP4_MOE}, kMXFP4},
    {{}, 0, {kMostlyMXFP4_MOE}, kQ8_0},

    {kEmbedding, 0, {kMostlyTQ1_0, kMostlyTQ2_0}, kQ4_K},
    {kEmbedding, 0, {kMostlyIQ3_XXS}, kIQ3_S},

    {kQuery, 0, {kMostlyIQ3_XXS}, kIQ2_S},
    {kQuery, 0, {kMostlyIQ3_XS}, kIQ3_XXS},

    {kKey, kEightExperts, {}, kQ8_0},
    {kKey, 0, {kMostlyIQ3_XXS}, kIQ2_S},
    {kKey, 0, {kMostlyIQ3_XS}, kIQ3_XXS},

    {kValue, kEightExperts, {}, kQ8_0},
    {kValue, kMoreBits, {kMostlyQ4_K_M, kMostlyQ5_K_M}, kQ6_K},
    {kValue, kSeventyB, {kMostlyQ2_K, kMostlyQ3_K_S, kMostlyQ3_K_M, kMostlyQ4_K_S, kMostlyQ4_K_M, kMostlyIQ3_M}, kQ5_K},
    {kValue, kSeventyB | kGrouped, {kMostlyQ2_K_S, kMostlyIQ3_XXS, kMostlyIQ3_XS, kMostlyIQ3_S}, kQ5_K},
    {kValue, kGrouped, {kMostlyQ2_K, kMostlyQ2_K_S, kMostlyIQ3_XXS, kMostlyIQ3_XS, kMostlyIQ3_S}, kQ4_K},
    {kValue, 0, {kMostlyQ2_K}, kQ3_K},
    {kValue, 0, {kMostlyIQ3_XXS}, kIQ3_S, kImportance},
    {kValue, kFirstTwo, {kMostlyQ3_K_M}, kQ5_K},
    {kValue, 0, {kMostlyQ3_K_M, kMostlyIQ3_M}, kQ4_K},
    {kValue, 0, {kMostlyQ3_K_L}, kQ5_K},
    {kValue, kFirstFour, {kMostlyQ4_K_S}, kQ5_K},
    {kValue, kGrouped, {kMostlyIQ4_NL, kMostlyIQ4_XS}, kQ5_K},

    {kAttentionOutput, kFalcon, {kMostlyQ3_K_L}, kQ4_K},
    {kAttentionOutput,
     kEightExperts,
     {kMostlyQ2_K, kMostlyQ3_K_S, kMostlyQ3_K_M, kMostlyQ4_K_S, kMostlyQ4_K_M, kMostlyIQ3_XXS, kMostlyIQ3_XS,
      kMostlyIQ3_S, kMostlyIQ3_M, kMostlyIQ4_NL, kMostlyIQ4_XS},
     kQ5_K,
     kFalcon},
    {kAttentionOutput, 0, {kMostlyQ2_K}, kQ3_K, kFalcon},
    {kAttentionOutput, 0, {kMostlyIQ3_XXS}, kIQ3_S, kFalcon},
    {kAttentionOutput, 0, {kMostlyQ3_K_M, kMostlyIQ3_M}, kQ4_K, kFalcon},
    {kAttentionOutput, 0, {kMostlyQ3_K_L}, kQ5_K, kEightExperts},

    {kGate, kMiddle, {kMostlyIQ3_XS}, kIQ3_XXS},
    {kUp, kMiddle, {kMostlyIQ3_XS}, kIQ3_XXS},

    {kDown, kImportance | kFirstEighth, {kMostlyQ4_0}, kQ4_1},
    {kDown, kImportance | kFirstEighth, {kMostlyQ5_0}, kQ5_1},
    {kDown, 0, {kMostlyQ2_K}, kQ3_K},
    {kDown, kFirstEighth, {kMostlyQ2_K_S, kMostlyIQ3_M}, kQ4_K},
    {kDown, kEightExperts | kMoreBits, {kMostlyIQ3_M}, kQ4_K},
    {kDown, kFirstEighth, {kMostlyIQ3_XXS}, kQ4_K, kImportance},
    {kDown, 0, {kMostlyIQ3_XXS}, kQ3_K, kImportance},
    {kDown, kFirstSixteenth, {kMostlyQ3_K_M}, kQ5_K},
    {kDown, kMoreBits, {kMostlyQ3_K_M}, kQ4_K},
    {kDown, 0, {kMostlyQ3_K_M}, kQ4_K, kFalcon},
    {kDown, kFalcon, {kMostlyQ3_K_L}, kQ4_K},
    {kDown, 0, {kMostlyQ3_K_L}, kQ5_K},
    {kDown, kFirstEighth, {kMostlyQ4_K_S}, kQ5_K, kFalcon},
    {kDown, kFirstSixteenth, {kMostlyQ4_K_M}, kQ6_K},
    {kDown, kFalcon | kMoreBits, {kMostlyQ4_K_M}, kQ5_K},
    {kDown, kMoreBits, {kMostlyQ4_K_M, kMostlyQ5_K_M}, kQ6_K},
    {kDown, kFirstEighth, {kMostlyIQ4_NL, kMostlyIQ4_XS}, kQ5_K, kImportance},
};

}  // namespace

uint32_t facts_of_position(uint64_t index, uint64_t count) {
  const bool is_middle = index >= count / 8 && index < 7 * count / 8;
  return fact_if(index < 2, kFirstTwo) | fact_if(index < 4, kFirstFour) | fact_if(index < count / 16, kFirstSixteenth) |
         fact_if(index < count / 8, kFirstEighth) | fact_if(is_middle, kMiddle) |
         fact_if(!is_middle || (index - count / 8) % 3 == 2, kMoreBits);
}

bool is_low_bit(const Mix& mix) {
  constexpr MixSet kLowBit = {kMostlyIQ1_S, kMostlyIQ1_M, kMostlyIQ2_XXS, kMostlyIQ2_XS, kMostlyIQ2_S, kMostlyIQ2_M};
  return kLowBit.is_empty_or_has(mix.file_type);
}

Encoding type_in(const Mix& mix, Role role, uint32_t facts) {
  using Rules = std::span<const Rule>;
  for (const Rule& rule : is_low_bit(mix) ? Rules(kLowBitRules) : Rules(kRules)) {
    if (rule.role.value_or(role) == role && (facts & (rule.facts | rule.unless)) == rule.facts &&
        rule.mixes.is_empty_or_has(mix.file_type)) {
      return rule.type;
    }
  }
  return mix.base;
}

}  // namespace ferry::llama_quantize
