// The values of ggml's `enum ggml_type`, which are also the type codes of a GGUF's tensors.
#include <utility>

#include "encodings/ggml.h"
#include "tensorferry/encoding.h"

namespace ferry {

std::optional<int> Encoding::ggml_type() const {
  using enum DType;
  static const std::pair<int, Encoding> table[] = {
      {0, kF32},     {1, kF16},    {2, kQ4_0},     {3, kQ4_1},    {6, kQ5_0},     {7, kQ5_1},
      {8, kQ8_0},    {9, kQ8_1},   {10, kQ2_K},    {11, kQ3_K},   {12, kQ4_K},    {13, kQ5_K},
      {14, kQ6_K},   {15, kQ8_K},  {16, kIQ2_XXS}, {17, kIQ2_XS}, {18, kIQ3_XXS}, {19, kIQ1_S},
      {20, kIQ4_NL}, {21, kIQ3_S}, {22, kIQ2_S},   {23, kIQ4_XS}, {24, kI8},      {25, kI16},
      {26, kI32},    {27, kI64},   {28, kF64},     {29, kIQ1_M},  {30, kBF16},    {34, kTQ1_0},
      {35, kTQ2_0},  {39, kMXFP4}, {40, kNVFP4},   {41, kQ1_0},   {42, kQ2_0},    {43, kF8E4M3},
  };
  for (const auto& [id, encoding] : table) {
    if (encoding == *this) return id;
  }
  return std::nullopt;
}

}  // namespace ferry
