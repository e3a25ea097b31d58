#include "targets/gguf/fit_labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "targets/gguf/fit_candidates.h"
#include "targets/gguf/imatrix.h"
#include "targets/gguf/llama_types.h"

namespace ferry::gguf {
namespace {

constexpr std::string_view kCommonMixes[] = {"Q4_K_M", "Q4_K_S", "Q5_K_M", "Q5_K_S", "Q8_0",
                                             "Q6_K",   "Q3_K_M", "Q3_K_L", "Q3_K_S"};
constexpr std::string_view kSpecialMixes[] = {"MXFP4_MOE", "IQ4_XS", "IQ3_M", "IQ3_XXS", "Q2_K", "IQ2_M", "IQ2_XS",
                                              "IQ2_XXS",   "IQ1_M",  "IQ1_S", "F16",     "BF16", "F32"};

std::vector<size_t> typed_by_mix(const TypeRequest& request) {
  std::vector<size_t> indexes;
  for (size_t i = 0; i < request.tensors.size(); ++i) {
    if (is_typed_by_mix(request.tensors[i], request)) indexes.push_back(i);
  }
  return indexes;
}

double size_in_mix(const llama_quantize::Mix& mix, const TypeRequest& request, std::span<const size_t> typed) {
  const bool is_model = request.model != nullptr;
  const Encoding base = is_model ? mix.base : llama_quantize::loose_type(mix);
  std::vector<std::optional<Encoding>> types(request.tensors.size());
  if (is_model && base.is_quantized())
    llama_quantize::apply_mix(mix, *request.model, request.tensors, typed, !request.imatrix.empty(), types);
  double size = 0;
  for (const size_t i : typed) {
    const Tensor& tensor = request.tensors[i];
    Encoding type = types[i].value_or(base);
    while (!rows_hold_whole_blocks(tensor.shape(), type))
      type = llama_quantize::fallback_for(type).value_or(DType::kF16);
    size += static_cast<double>(type.nbytes(tensor.size()));
  }
  return size;
}

// The pattern has no space and no "=", which would end it in a file of rules.
std::string pattern_of_name(std::string_view name) {
  std::string pattern = "^";
  for (const char c : name) {
    const bool is_plain = c == '_' || is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    pattern += is_plain ? std::string(1, c) : c == '.' ? "\\." : fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  }
  return pattern + '$';
}

}  // namespace

std::string nearest_mix(const TypeRequest& request, std::span<const Report::Entry> entries) {
  const std::vector<size_t> typed = typed_by_mix(request);
  double size = 0;
  for (const size_t i : typed) size += static_cast<double>(entries[i].nbytes);
  std::vector<std::string_view> names(std::begin(kCommonMixes), std::end(kCommonMixes));
  const bool quantizes = std::ranges::any_of(typed, [&](size_t i) { return entries[i].to.is_quantized(); });
  for (const std::string_view name : kSpecialMixes) {
    const Encoding base = llama_quantize::find_mix(name).base;
    if (quantizes && !base.is_quantized()) continue;  // Such a mix would ignore the rules of a replay.
    // A special mix wins a tie, as when no row fits a block and every mix comes to F16.
    if (std::ranges::any_of(typed, [&](size_t i) { return entries[i].to == base; })) names.insert(names.begin(), name);
  }
  std::vector<double> distances;
  distances.reserve(names.size());
  for (const std::string_view name : names)
    distances.push_back(std::abs(size_in_mix(llama_quantize::find_mix(name), request, typed) - size));
  return std::string(names[static_cast<size_t>(std::ranges::min_element(distances) - distances.begin())]);
}

std::vector<std::string> type_rules(const TypeRequest& request, std::span<const Report::Entry> entries) {
  std::vector<std::string> rules;
  for (const size_t i : typed_by_mix(request))
    rules.push_back(fmt::format("{}={}", pattern_of_name(entries[i].name), entries[i].to.name()));
  return rules;
}

}  // namespace ferry::gguf
