// The rules are those of img_tensor_get_type in ComfyUI-GGUF's tools/lcpp.patch, by city96.
#include "targets/gguf/diffusion_mixes.h"

#include <algorithm>

#include "base/names.h"
#include "encodings/ggml.h"

namespace ferry::gguf {
namespace {

enum class Matrix : uint8_t { kValues, kFusedQkv, kFeedForwardDown, kPlain };

// The first of these globs that matches a name gives the kind of its matrix.
constexpr std::pair<std::string_view, Matrix> kMatrixNames[] = {
    {"*attn_v.weight", Matrix::kValues},
    {"*.to_v.weight", Matrix::kValues},
    {"*.v.weight", Matrix::kValues},
    {"*.attn.w[12]v.weight", Matrix::kValues},
    {"*_attn.v_proj.weight", Matrix::kValues},
    {"*attn[_.]qkv.weight", Matrix::kFusedQkv},
    {"*attention.qkv.weight", Matrix::kFusedQkv},
    {"*ffn_down*", Matrix::kFeedForwardDown},
    {"*experts*.w2.weight", Matrix::kFeedForwardDown},
    {"*.ffn.2.weight", Matrix::kFeedForwardDown},
    {"*.ff.net.2.weight", Matrix::kFeedForwardDown},
    {"*.mlp.layer2.weight", Matrix::kFeedForwardDown},
    {"*.adaln_modulation_mlp.2.weight", Matrix::kFeedForwardDown},
    {"*.feed_forward.w2.weight", Matrix::kFeedForwardDown},
};

struct Boost {
  Matrix matrix;
  llama_quantize::FileType mix;
  Encoding type;
  size_t first = SIZE_MAX;  // The boost is only for this many attention values, in the order of their names.
};

// The first boost that applies gives the type. If none applies, the matrix gets the mix's base type.
constexpr Boost kBoosts[] = {
    {Matrix::kValues, llama_quantize::kMostlyQ2_K, kQ3_K},
    {Matrix::kValues, llama_quantize::kMostlyQ3_K_M, kQ5_K, 2},
    {Matrix::kValues, llama_quantize::kMostlyQ3_K_M, kQ4_K},
    {Matrix::kValues, llama_quantize::kMostlyQ3_K_L, kQ5_K},
    {Matrix::kValues, llama_quantize::kMostlyQ4_K_S, kQ5_K, 4},
    {Matrix::kValues, llama_quantize::kMostlyQ4_K_M, kQ6_K},
    {Matrix::kValues, llama_quantize::kMostlyQ5_K_M, kQ6_K},

    {Matrix::kFusedQkv, llama_quantize::kMostlyQ3_K_M, kQ4_K},
    {Matrix::kFusedQkv, llama_quantize::kMostlyQ3_K_L, kQ4_K},
    {Matrix::kFusedQkv, llama_quantize::kMostlyQ4_K_M, kQ5_K},
    {Matrix::kFusedQkv, llama_quantize::kMostlyQ5_K_M, kQ6_K},

    {Matrix::kFeedForwardDown, llama_quantize::kMostlyQ3_K_M, kQ4_K},
    {Matrix::kFeedForwardDown, llama_quantize::kMostlyQ3_K_L, kQ5_K},
    {Matrix::kFeedForwardDown, llama_quantize::kMostlyQ4_K_S, kQ5_K},
    {Matrix::kFeedForwardDown, llama_quantize::kMostlyQ4_K_M, kQ6_K},
    {Matrix::kFeedForwardDown, llama_quantize::kMostlyQ5_K_M, kQ6_K},
    {Matrix::kFeedForwardDown, llama_quantize::kMostlyQ4_0, kQ4_1},
    {Matrix::kFeedForwardDown, llama_quantize::kMostlyQ5_0, kQ5_1},
};

Matrix matrix_named(std::string_view name) {
  for (const auto& [glob, matrix] : kMatrixNames) {
    if (glob_matches(glob, name)) return matrix;
  }
  return Matrix::kPlain;
}

}  // namespace

std::vector<Encoding> diffusion_mix_types(const llama_quantize::Mix& mix, std::span<const std::string> names) {
  std::vector<std::string_view> values;
  for (const std::string& name : names) {
    if (matrix_named(name) == Matrix::kValues) values.push_back(name);
  }
  std::ranges::sort(values);
  std::vector<Encoding> types;
  for (const std::string_view name : names) {
    const Matrix matrix = matrix_named(name);
    const auto position = static_cast<size_t>(std::ranges::lower_bound(values, name) - values.begin());
    const auto* boost = std::ranges::find_if(kBoosts, [&](const Boost& one) {
      return one.matrix == matrix && one.mix == mix.file_type && position < one.first;
    });
    types.push_back(boost != std::end(kBoosts) ? boost->type : mix.base);
  }
  return types;
}

}  // namespace ferry::gguf
