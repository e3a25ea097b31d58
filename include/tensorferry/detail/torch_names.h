// The names that PyTorch gives its floating dtypes. ml_dtypes and transformers' configs use the same names.
#pragma once

#include "tensorferry/encoding.h"

namespace ferry {

// Returns a name such as "bfloat16", or an empty one for any other dtype.
constexpr std::string_view torch_name(DType dtype) {
  switch (dtype) {
    case DType::kF64: return "float64";
    case DType::kF32: return "float32";
    case DType::kF16: return "float16";
    case DType::kBF16: return "bfloat16";
    case DType::kF8E4M3: return "float8_e4m3fn";
    case DType::kF8E5M2: return "float8_e5m2";
    case DType::kF8E4M3Fnuz: return "float8_e4m3fnuz";
    case DType::kF8E5M2Fnuz: return "float8_e5m2fnuz";
    case DType::kF8E8M0: return "float8_e8m0fnu";
    default: return "";
  }
}

// Whether transformers can build a model in that dtype.
constexpr bool is_model_dtype(DType dtype) {
  return dtype == DType::kF64 || dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
}

}  // namespace ferry
