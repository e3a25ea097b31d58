// The tables are those of llama.cpp's src/llama-quant.cpp, at build 9222.
#include "targets/gguf/llama_mixes.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/names.h"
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
      {"Q2_K_S", kQ2_K, kMostlyQ2_K_S},
      {"Q3_K_S", kQ3_K, kMostlyQ3_K_S},
      {"Q3_K_M", kQ3_K, kMostlyQ3_K_M, "Q3_K"},
      {"Q3_K_L", kQ3_K, kMostlyQ3_K_L},
      {"Q4_K_S", kQ4_K, kMostlyQ4_K_S},
      {"Q4_K_M", kQ4_K, kMostlyQ4_K_M, "Q4_K"},
      {"Q5_K_S", kQ5_K, kMostlyQ5_K_S},
      {"Q5_K_M", kQ5_K, kMostlyQ5_K_M, "Q5_K"},
      {"Q6_K", kQ6_K, kMostlyQ6_K},
      {"IQ1_S", kIQ1_S, kMostlyIQ1_S},
      {"IQ1_M", kIQ1_M, kMostlyIQ1_M},
      {"IQ2_XXS", kIQ2_XXS, kMostlyIQ2_XXS},
      {"IQ2_XS", kIQ2_XS, kMostlyIQ2_XS},
      {"IQ2_S", kIQ2_XS, kMostlyIQ2_S},
      {"IQ2_M", kIQ2_S, kMostlyIQ2_M},
      {"IQ3_XXS", kIQ3_XXS, kMostlyIQ3_XXS},
      {"IQ3_XS", kIQ3_S, kMostlyIQ3_XS},
      {"IQ3_S", kIQ3_S, kMostlyIQ3_S},
      {"IQ3_M", kIQ3_S, kMostlyIQ3_M},
      {"IQ4_NL", kIQ4_NL, kMostlyIQ4_NL},
      {"IQ4_XS", kIQ4_XS, kMostlyIQ4_XS},
      {"Q1_0", kQ1_0, kMostlyQ1_0},
      {"TQ1_0", kTQ1_0, kMostlyTQ1_0},
      {"TQ2_0", kTQ2_0, kMostlyTQ2_0},
      {"MXFP4_MOE", kMXFP4, kMostlyMXFP4_MOE, "MXFP4"},
      {"F16", DType::kF16, kMostlyF16},
      {"BF16", DType::kBF16, kMostlyBF16},
      {"F32", DType::kF32, kAllF32},
      // This row comes after F32, so that a search by type or by number finds F32.
      {.name = "COPY", .base = DType::kF32, .file_type = kAllF32, .only_copy = true},
  };
  return all;
}

// llama-quantize has no fallback for q1_0, and stops. That of the ternary types stands in.
constexpr std::pair<Encoding, Encoding> kFallbacks[] = {
    {kQ2_K, kQ4_0},    {kQ3_K, kQ4_0},      {kQ4_K, kQ5_0},      {kQ5_K, kQ5_1},
    {kQ6_K, kQ8_0},    {kTQ1_0, kQ4_0},     {kTQ2_0, kQ4_0},     {kQ1_0, kQ4_0},
    {kIQ1_S, kIQ4_NL}, {kIQ1_M, kIQ4_NL},   {kIQ2_XXS, kIQ4_NL}, {kIQ2_XS, kIQ4_NL},
    {kIQ2_S, kIQ4_NL}, {kIQ3_XXS, kIQ4_NL}, {kIQ3_S, kIQ4_NL},   {kIQ4_XS, kIQ4_NL},
};

constexpr Encoding kRequireImportance[] = {kIQ1_S, kIQ1_M, kIQ2_XXS, kIQ2_XS, kIQ2_S, kIQ3_XXS};

// Returns the end of the message for a name that is refused, if it is that of a type which has no encoder.
std::string_view only_read_note(std::string_view name) {
  const std::optional<Encoding> type = find_encoding(name);
  const bool is_only_read = type == kQ2_0 || type == kNVFP4 || type == kQ8_1 || type == kQ8_K;
  return is_only_read ? "; that type is only read, as it has no encoder" : "";
}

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

const Mix* mix_like(std::string_view word) {
  if (!only_read_note(word).empty()) return nullptr;
  const auto bare = [](std::string_view name) { return replace_all(replace_all(lower_case(name), "_", ""), "-", ""); };
  const std::string wanted = bare(word);
  const Mix* best = nullptr;
  size_t mistakes = 2;
  for (const Mix& mix : mixes()) {
    // A name's first digit is its number of bits, which is seldom the mistake.
    const std::string own = bare(mix.name);
    if (!wanted.starts_with(own.substr(0, own.find_first_of("12345678") + 1))) continue;
    NearestName nearest(wanted);
    nearest.consider(own);
    if (nearest.distance() > mistakes) continue;
    mistakes = nearest.distance();
    best = &mix;
  }
  return best;
}

std::span<const Mix> all_mixes() { return mixes(); }

const Mix& find_mix(std::string_view name) {
  if (const Mix* mix = mix_named(name)) return *mix;
  std::string names;
  for (const Mix& mix : mixes()) (names += names.empty() ? "" : ", ") += mix.name;
  const Mix* meant = mix_like(name);
  fail<std::invalid_argument>(
      "--quantize takes {}, and not {}{}", names, quote(name),
      meant != nullptr ? fmt::format("; did you mean {}?", meant->name) : std::string(only_read_note(name)));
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
  fail<std::invalid_argument>(
      "a tensor can be given {}, and not {}{}", names, quote(name),
      mix_named(name) != nullptr ? "; that is the name of a mix, for a whole model" : only_read_note(name));
}

Encoding loose_type(const Mix& mix) { return find_encoding(mix.name).value_or(mix.base); }

bool requires_importance(const Mix& mix, Encoding type) {
  return std::ranges::count(kRequireImportance, type) != 0 || (mix.file_type == kMostlyQ2_K_S && type == kQ2_K);
}

std::optional<Encoding> fallback_for(Encoding type) {
  for (const auto& [unfit, fallback] : kFallbacks) {
    if (type == unfit) return fallback;
  }
  return std::nullopt;
}

}  // namespace ferry::llama_quantize
