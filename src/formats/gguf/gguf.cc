#include "formats/gguf/gguf.h"

#include "encodings/ggml.h"

namespace ferry::gguf {

const std::vector<TypeCode<uint32_t>>& types() {
  using enum DType;
  static const std::vector<TypeCode<uint32_t>> table = {
      {0, kF32},     {1, kF16},    {2, kQ4_0},     {3, kQ4_1},    {6, kQ5_0},     {7, kQ5_1},
      {8, kQ8_0},    {9, kQ8_1},   {10, kQ2_K},    {11, kQ3_K},   {12, kQ4_K},    {13, kQ5_K},
      {14, kQ6_K},   {15, kQ8_K},  {16, kIQ2_XXS}, {17, kIQ2_XS}, {18, kIQ3_XXS}, {19, kIQ1_S},
      {20, kIQ4_NL}, {21, kIQ3_S}, {22, kIQ2_S},   {23, kIQ4_XS}, {24, kI8},      {25, kI16},
      {26, kI32},    {27, kI64},   {28, kF64},     {29, kIQ1_M},  {30, kBF16},    {34, kTQ1_0},
      {35, kTQ2_0},  {39, kMXFP4}, {40, kNVFP4},   {41, kQ1_0},   {42, kQ2_0},    {43, kF8E4M3},
  };
  return table;
}

constexpr Format kFormat{
    .name = "gguf",
    .probe = [](std::string_view head) { return head.starts_with(kMagic); },
    .open = open,
    .holds = [](Encoding encoding) { return row_for(types(), encoding) != nullptr; },
    .plan = plan,
    .shards = true,
};

}  // namespace ferry::gguf
