#include "formats/sbs/sbs.h"

#include <algorithm>

#include "encodings/sbs.h"
#include "formats/sbs/detect.h"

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

constexpr Format kFormat{
    .name = "sbs",
    .probe = starts_sbs,
    .open = open,
    .holds = [](Encoding encoding) { return type_of(encoding) != nullptr; },
    .plan = plan,
    .embeds = [](std::string_view name) { return name == kTokenizerName || name == "tokenizer.spm"; },
};

}  // namespace ferry::sbs
