#include "formats/sbs/sbs.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "encodings/sbs.h"
#include "formats/sbs/directory.h"
#include "tensorferry/sbs.h"

namespace ferry::sbs {
namespace {

template <class Field>
const WeightType* find_type(Field WeightType::*field, Field wanted) {
  const auto found = std::ranges::find(types(), wanted, field);
  return found == types().end() ? nullptr : &*found;
}

}  // namespace

std::span<const WeightType> types() {
  static const WeightType table[] = {
      {DType::kF32, Type::kF32, 'F', 4, 32}, {DType::kBF16, Type::kBF16, 'B', 2, 16}, {kSfp, Type::kSFP, '$', 1, 8},
      {kNuq, Type::kNUQ, '2', 1, 4},         {kSbsI8, Type::kI8, 'I', 1, 8},
  };
  return table;
}

const WeightType* type_of(Type code) { return find_type(&WeightType::code, code); }
const WeightType* type_of(Encoding encoding) { return find_type(&WeightType::encoding, without_scale(encoding)); }
const WeightType* type_of_prefix(char prefix) { return find_type(&WeightType::prefix, prefix); }

std::vector<std::byte> interleave_nuq(std::span<const std::byte> split, uint64_t count) {
  const uint64_t groups = ceil_div(count, kNuq.block_values);
  const uint64_t first_index = round_up(groups * kNuq.head_bytes, 64);
  if (split.size() != saturating_add(first_index, ceil_div(count, 2))) {
    fail<std::invalid_argument>("{} of split NUQ take {} bytes, not {}", count_of(count, "value"),
                                saturating_add(first_index, ceil_div(count, 2)), split.size());
  }
  std::vector<std::byte> blocks;
  blocks.reserve(split.size());
  std::span<const std::byte> indexes = split.subspan(first_index);
  for (uint64_t group = 0; group < groups; ++group) {
    const auto own = indexes.first(std::min<size_t>(indexes.size(), kNuq.block_values / 2));
    indexes = indexes.subspan(own.size());
    for (const auto part : {split.subspan(group * kNuq.head_bytes, kNuq.head_bytes), own})
      blocks.insert(blocks.end(), part.begin(), part.end());
  }
  return blocks;
}

constexpr Format kFormat{
    .name = "sbs",
    .probe = [](std::string_view head) { return head.starts_with(kMagic); },
    .open = open,
    .holds = [](Encoding encoding) { return type_of(encoding) != nullptr; },
    .plan = plan,
    .embeds = [](std::string_view name) { return name == kTokenizerName || name == "tokenizer.spm"; },
};

}  // namespace ferry::sbs
