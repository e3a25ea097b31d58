#include "tensorferry/detail/quantize_types.h"

#include "base/text.h"
#include "targets/gguf/llama_mixes.h"

namespace ferry {

std::vector<QuantizeType> quantize_types() {
  std::vector<QuantizeType> types;
  for (const llama_quantize::Mix& mix : llama_quantize::all_mixes()) {
    const std::optional<unsigned> number = mix.only_copy ? std::nullopt : std::optional<unsigned>(mix.file_type);
    // llama-quantize spells the number of a k-quant with its alias, and has no other aliases.
    const bool alias_is_first = mix.alias.ends_with("_K");
    types.push_back({std::string(alias_is_first ? mix.alias : mix.name), number});
    if (!mix.alias.empty()) types.push_back({std::string(alias_is_first ? mix.name : mix.alias), number});
  }
  return types;
}

std::string quantize_type_name(std::string_view word) {
  const std::optional<unsigned> number = parse_number<unsigned>(word);
  for (const QuantizeType& type : quantize_types()) {
    if (number ? type.number == number : lower_case(type.name) == lower_case(word)) return type.name;
  }
  return {};
}

std::string quantize_type_like(std::string_view word) {
  const llama_quantize::Mix* mix = llama_quantize::mix_like(word);
  return mix != nullptr ? std::string(mix->name) : "";
}

}  // namespace ferry
