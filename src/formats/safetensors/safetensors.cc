#include "formats/safetensors/safetensors.h"

#include "base/text.h"

namespace ferry::safetensors {
namespace {

// The format has no magic number. The header's length contains a zero byte, unlike text, and a "{" follows it.
bool probe(std::string_view head) {
  return head.size() > 8 && head.substr(0, 8).find('\0') != std::string_view::npos &&
         trimmed(head.substr(8)).starts_with('{');
}

bool holds(Encoding encoding) { return row_for(types(), encoding) != nullptr; }

}  // namespace

const std::vector<TypeCode<std::string_view>>& types() {
  using enum DType;
  static const std::vector<TypeCode<std::string_view>> table = {
      {"BOOL", kBool},
      {"F4", kF4E2M1},
      {"F6_E2M3", kF6E2M3},
      {"F6_E3M2", kF6E3M2},
      {"U8", kU8},
      {"I8", kI8},
      {"F8_E5M2", kF8E5M2},
      {"F8_E4M3", kF8E4M3},
      {"F8_E8M0", kF8E8M0},
      {"F8_E4M3FNUZ", kF8E4M3Fnuz},
      {"F8_E5M2FNUZ", kF8E5M2Fnuz},
      {"I16", kI16},
      {"U16", kU16},
      {"F16", kF16},
      {"BF16", kBF16},
      {"I32", kI32},
      {"U32", kU32},
      {"F32", kF32},
      {"C64", kC64},
      {"F64", kF64},
      {"I64", kI64},
      {"U64", kU64},
  };
  return table;
}

constexpr Format kFormat{
    .name = "safetensors", .probe = probe, .open = open, .holds = holds, .plan = plan, .shards = true};

}  // namespace ferry::safetensors
