#include "models/lora/weights.h"

#include <algorithm>

#include "base/fail.h"
#include "encodings/spec.h"
#include "models/checkpoint_names.h"
#include "tensor/dequantization.h"
#include "tensor/low_rank.h"
#include "tensor/transposed.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry::lora {
namespace {

[[noreturn]] void refuse_parts(const Tensor& weight, const std::string& parts) {
  fail<FormatError>("the adapter's {} do not fit tensor {}, which is {} {}; is this its base model?", parts,
                    quote(weight.name()), weight.encoding().name(), format_shape(weight.shape()));
}

// Flattens all axes after the first, as for a convolution's kernel.
Tensor as_matrix(const Tensor& tensor) {
  return tensor.shape().size() == 2 ? tensor : tensor.reshape({tensor.shape()[0], tensor.size() / tensor.shape()[0]});
}

Tensor sum_of(const Tensor& matrix, LowRankUpdate update) {
  const Shape& right = update.right.shape();
  if (matrix.shape() != Shape{update.left.shape()[0], right[1]} || update.left.shape()[1] != right[0])
    fail_to_fit(matrix, update.right, update.left);
  if (right[0] > kHighestRank || update.right.size() > kMostHeldValues) {
    fail<UnsupportedError>("the adapter's rank for {}, {}, is too high to merge", quote(matrix.name()),
                           with_commas(right[0]));
  }
  return {matrix.name(), low_rank_view(matrix, std::move(update))};
}

// Whether the weight is stored as [in, out]. PEFT saves fan_in_fan_out as it was for the last layer only, so that
// setting is consulted only if the shapes do not tell.
bool is_transposed(const Tensor& weight, const Change& change, const AdapterConfig& settings, bool is_conv1d) {
  if (change.is_embedding || (settings.is_mlx() && is_embedding(weight.name()))) return true;
  if (weight.data()->folded() || models::is_head(weight.name())) return false;
  if (change.a->shape()[1] != change.b->shape()[0]) return weight.shape()[0] == change.a->shape()[1];
  return is_conv1d || settings.is_transposed();
}

// AWQ may divide a layer's input by act.scales, and the decoded weight includes that division. The adapter was trained
// on the same divided input, so this function divides the columns of lora_A too.
Tensor with_divided_input(const Tensor& a, const Tensor& weight) {
  const std::shared_ptr<const StoredLayer> layer = stored_layer(weight);
  if (!layer) return a;
  for (const Tensor& part : layer->parts) {
    if (part.name().ends_with(".scales") && part.shape() == Shape{a.shape()[1]})
      return {a.name(), column_scaled_view(cast(a, DType::kF32).data(), Operation::kDivide, part.data())};
  }
  return a;
}

// Throws unless the change's two factors fit the weight, and returns whether their product is the weight's transpose.
bool check_factors(const Tensor& weight, const Change& change, const AdapterConfig& settings, bool is_conv1d) {
  if (!change.a || !change.b) fail<FormatError>("the adapter lacks lora_A or lora_B for {}", quote(change.module));
  const size_t axes = weight.shape().size();
  if (axes < 2 || change.a->shape().size() != axes || change.b->shape().size() != axes || change.a->size() == 0 ||
      change.b->size() == 0)
    fail_to_fit(weight, *change.a, *change.b);
  const bool swaps = axes == 2 && is_transposed(weight, change, settings, is_conv1d);
  const Shape a = as_matrix(*change.a).shape();
  const Shape b = as_matrix(*change.b).shape();
  if (a[0] != b[1] || as_matrix(weight).shape() != (swaps ? Shape{a[1], b[0]} : Shape{b[0], a[1]}))
    fail_to_fit(weight, *change.a, *change.b);
  return swaps;
}

Tensor with_product(const Tensor& weight, const Change& change, const AdapterConfig& settings, bool is_conv1d) {
  const bool swaps = check_factors(weight, change, settings, is_conv1d);
  const auto [a, b, scale] = factors_of(weight, change, settings, is_conv1d);
  const Tensor matrix = as_matrix(weight);
  LowRankUpdate update{b, a, scale};
  if (change.magnitudes) {
    // DoRA has a magnitude for each output, except that MLX gives an embedding one for each token.
    const bool by_columns = swaps && !(settings.is_mlx() && is_embedding(weight.name()));
    if (change.magnitudes->size() != matrix.shape()[by_columns ? 1 : 0])
      refuse_parts(weight, "magnitudes " + format_shape(change.magnitudes->shape()));
    (by_columns ? update.column_lengths : update.row_lengths) = change.magnitudes;
  }
  return sum_of(matrix, std::move(update)).reshape(weight.shape());
}

Tensor sum_of(Tensor matrix, std::span<const Factors> products) {
  for (const auto& [a, b, scale] : products) matrix = sum_of(matrix, {b, with_divided_input(a, matrix), scale});
  return matrix;
}

// Adds lora_B's scaled bias to the layer's bias, as an update of rank 1.
Tensor with_bias(const Tensor& bias, const Tensor& addend, const Change& change, const AdapterConfig& settings) {
  if (addend.size() != bias.size() || change.rank == 0) refuse_parts(bias, "biases " + format_shape(addend.shape()));
  const Shape column = {bias.size(), 1};
  const Tensor one = Tensor::from_vector<float>("", {1, 1}, {1});
  return sum_of(bias.reshape(column), {addend.reshape(column), one, settings.scale_of(change.module, change.rank)})
      .reshape(bias.shape());
}

Tensor with_tokens(const Tensor& weight, const Tensor& rows, const std::vector<uint64_t>& tokens) {
  const Shape& shape = weight.shape();
  if (shape.size() != 2 || rows.shape() != Shape{tokens.size(), shape[1]} ||
      std::ranges::any_of(tokens, [&](uint64_t token) { return token >= shape[0]; }))
    refuse_parts(weight, fmt::format("indices of trainable tokens and their rows {}", format_shape(rows.shape())));
  if (rows.size() > kMostHeldValues)
    fail<UnsupportedError>("the adapter trains too many tokens of {} to merge", quote(weight.name()));
  return {weight.name(), replaced_rows_view(weight, tokens, rows)};
}

}  // namespace

void fail_to_fit(const Tensor& weight, const Tensor& a, const Tensor& b) {
  refuse_parts(weight, fmt::format("{} and {}", format_shape(a.shape()), format_shape(b.shape())));
}

Factors factors_of(const Tensor& weight, const Change& change, const AdapterConfig& settings, bool is_conv1d) {
  const bool swaps = check_factors(weight, change, settings, is_conv1d);
  const Tensor a = with_divided_input(as_matrix(*change.a), weight);
  const Tensor b = as_matrix(*change.b);
  const bool is_doubled = change.is_attention_output && settings.doubles_attention_output();
  const float scale = settings.scale_of(change.module, a.shape()[0]) * (is_doubled ? 2.0F : 1.0F);
  return swaps ? Factors{transposed(b), transposed(a), scale} : Factors{a, b, scale};
}

Tensor matrix_of(const Tensor& stack, uint64_t index) {
  return stack.slice({{index, 1}}).reshape({stack.shape()[1], stack.shape()[2]});
}

Tensor with_products(const Tensor& weight, const Products& products) {
  const Shape& shape = weight.shape();
  if (shape.size() == 2) return sum_of(weight, products.at(0));
  std::vector<Tensor> sums;
  for (uint64_t i = 0; i < shape[0]; ++i) {
    const auto own = products.find(i);
    sums.push_back(own != products.end() ? sum_of(matrix_of(weight, i), own->second) : matrix_of(weight, i));
  }
  return {weight.name(), stack_view(std::move(sums))};
}

bool is_embedding(std::string_view name) {
  constexpr std::string_view kEndings[] = {"embed_tokens.weight",       "wte.weight",    "word_embeddings.weight",
                                           "embed_in.weight",           "shared.weight", "tok_embeddings.weight",
                                           "backbone.embeddings.weight"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

Tensor updated(const Tensor& weight, const Change& change, const AdapterConfig& settings, bool is_conv1d) {
  if (!change.has_factors() && !change.bias && !change.tokens && change.products.empty()) return weight;
  if (weight.size() == 0 || !is_floating(weight.encoding())) refuse_parts(weight, "updates");
  Tensor result = weight;
  if (change.tokens) result = with_tokens(result, *change.tokens, settings.trained_tokens(change.module));
  if (change.bias) result = with_bias(result, *change.bias, change, settings);
  if (change.has_factors()) result = with_product(result, change, settings, is_conv1d);
  if (!change.products.empty()) result = with_products(result, change.products);
  const std::optional<Folded> folded = weight.data()->folded();
  return {weight.name(), folded ? folded_view(result.data(), *folded) : result.data()};
}

}  // namespace ferry::lora
