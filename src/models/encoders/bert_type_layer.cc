// The layer borrows five channels of the doubled embedding. Each has a twin in the other copy that keeps its value.
//
//   position   The token's position, times kStep.
//   marker     kMarker for [SEP], whose row of the embedding holds nothing else.
//   balance    Minus the sum of those two, so that they do not move a norm's mean.
//   ballast    Two channels with +kBallast and -kBallast. They fix the variance, so the embedding's norm and the
//              attention's only centre a token.
//
// With p for a token's position and m for 1 at [SEP] and 0 elsewhere, token i attends to token j by these scores:
//
//   head 0     m[j] * (p[i] - 1/2) - p[j]   [CLS] scores 0, and only a [SEP] that comes before token i scores more.
//   head 1     m[j] * (m[i] - 1/2)          A [SEP] attends to itself, and no other token does so.
//
// The value of both heads is m[j]. The output matrix turns the first into the difference between the types, and the
// second into the true embedding of [SEP]. The attention's norm then clears the five channels, and the MLP refills them
// from their twins, as gelu(x) - gelu(-x) is x.
//
// The layer survives quantization to any type that has a code for 0. No block of a matrix has more than one large
// weight, and the position, the marker and the balance lie far apart, so that each sets the scale of its own block when
// llama.cpp quantizes the activations.
#include "models/encoders/bert_type_layer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensor/low_rank.h"
#include "tensor/rearranged.h"
#include "tensor/sparse.h"
#include "tensor/transposed.h"
#include "tensor/values.h"

namespace ferry::models::bert {
namespace {

// All of these are powers of two, which every float type holds exactly.
constexpr float kStep = 4;
constexpr float kMarker = 256;
constexpr float kBallast = 0x1p20F;
constexpr float kSharpness = 32;         // Scales the queries and the keys, so that the softmax picks one token.
constexpr float kGain = 16;              // Scales GELU's input, which llama.cpp rounds to f16.
constexpr uint64_t kLastPosition = 512;  // Later positions count as this one, so that the keys fit in f16.

// The borrowed channels, in their order.
enum Borrowed : uint8_t { kPlusBallast, kMinusBallast, kBalance, kPosition, kMark, kBorrowed };

// Returns the place of each borrowed channel. `half` is the model's hidden size.
std::array<uint64_t, kBorrowed> borrowed_places(uint64_t half) { return {0, 1, 2, half + 3, 2 * half - 1}; }

Tensor columns_of(const Tensor& matrix, uint64_t first, uint64_t end) {
  return matrix.slice({{0, matrix.shape()[0]}, {first, end - first}});
}

// Returns two copies of an f32 table side by side, with the columns of `borrowed` in the borrowed channels.
Tensor doubled_table(const Tensor& table, const Tensor& borrowed) {
  const uint64_t half = table.shape()[1];
  return concatenated({columns_of(borrowed, 0, kPosition), columns_of(table, 3, half), columns_of(table, 0, 3),
                       columns_of(borrowed, kPosition, kMark), columns_of(table, 4, half - 1),
                       columns_of(borrowed, kMark, kBorrowed)},
                      1)
      .renamed(table.name());
}

// Undoes `doubled_table`.
Tensor halved_table(const Tensor& table) {
  const uint64_t half = table.shape()[1] / 2;
  return concatenated({columns_of(table, half, half + 3), columns_of(table, 3, half)}, 1);
}

Tensor marked_tokens(const Tensor& tokens, uint64_t separator) {
  const Tensor others(tokens.name(), replaced_rows_view(tokens, {separator}, sparse({1, tokens.shape()[1]})));
  return doubled_table(
      others, sparse({tokens.shape()[0], kBorrowed}, {{separator, kBalance, -kMarker}, {separator, kMark, kMarker}}));
}

Tensor marked_positions(const Tensor& positions) {
  const uint64_t count = positions.shape()[0];
  std::vector<SparseEntry> steps;
  for (uint64_t row = 0; row < std::min(count, kLastPosition); ++row)
    steps.push_back({row, 0, static_cast<float>(row) / kLastPosition});
  // Each row of `factors` has its share of the last position, and a 1.
  const Tensor factors = sparse({count, 2}, std::move(steps), 1);
  constexpr float kLast = kStep * kLastPosition;
  const Tensor values = sparse(
      {2, kBorrowed},
      {{0, kBalance, -kLast}, {0, kPosition, kLast}, {1, kPlusBallast, kBallast}, {1, kMinusBallast, -kBallast}});
  return doubled_table(positions, {"marks", low_rank_view(sparse({count, kBorrowed}), {factors, values, 1})});
}

Tensor sparse_vector(uint64_t size, std::vector<SparseEntry> entries = {}, float fill = 0) {
  return sparse({1, size}, std::move(entries), fill).reshape({size});
}

// Returns the weight of a norm that undoes the division by the ballast's deviation, and clears some channels.
Tensor centring_weight(uint64_t size, std::span<const uint64_t> cleared) {
  std::vector<SparseEntry> zeros;
  for (const uint64_t channel : cleared) zeros.push_back({0, channel, 0});
  return sparse_vector(size, std::move(zeros), kBallast * std::sqrt(2 / static_cast<float>(size)));
}

// Returns the MLP's two matrices. A channel's two neurons lie far apart, so that they fall into different blocks.
std::pair<Tensor, Tensor> refilling_mlp(uint64_t size, uint64_t mlp_size) {
  std::vector<SparseEntry> up;
  std::vector<SparseEntry> down;
  const auto places = borrowed_places(size / 2);
  for (uint64_t i = 0; i < kBorrowed; ++i) {
    for (const auto& [neuron, sign] : {std::pair(i, 1.0F), std::pair(mlp_size - kBorrowed + i, -1.0F)}) {
      up.push_back({neuron, (places[i] + size / 2) % size, sign * kGain});
      down.push_back({places[i], neuron, sign / kGain});
    }
  }
  return {sparse({mlp_size, size}, std::move(up)), sparse({size, mlp_size}, std::move(down))};
}

// Returns the weights in the order of `type_layer_names`. `rows` has the types and then the embedding of [SEP].
Tensors layer_weights(const Tensor& rows, uint64_t head_dim, uint64_t mlp_size, DType dtype) {
  const uint64_t count = rows.shape()[0];
  const uint64_t size = rows.shape()[1];
  const auto at = borrowed_places(size / 2);
  const Shape square = {size, size};
  const auto matrix = [&](std::vector<SparseEntry> entries) { return cast(sparse(square, std::move(entries)), dtype); };
  const uint64_t second = head_dim;  // The first channel of head 1.
  constexpr float kP = kSharpness / kStep;
  constexpr float kM = kSharpness / kMarker;
  const Tensor mix = sparse({count, size}, {{0, 0, -1}, {1, 0, 1}, {count - 1, second, 1}});
  const auto [up, down] = refilling_mlp(size, mlp_size);
  return {centring_weight(size, std::span(at).first(kBalance)),
          sparse_vector(size),
          matrix({{0, at[kPosition], kP}, {second, at[kMark], kM}}),
          sparse_vector(size, {{0, 0, -kSharpness / 2}, {0, 1, -kSharpness}, {0, second, -kSharpness / 2}}),
          matrix({{0, at[kMark], kM}, {1, at[kPosition], kP}, {second, at[kMark], kM}}),
          matrix({{0, at[kMark], 1 / kMarker}, {second, at[kMark], 1 / kMarker}}),
          cast({"output", low_rank_view(sparse(square), {transposed(rows), mix, 1})}, dtype),
          sparse_vector(size, {{0, at[kPlusBallast], kBallast}, {0, at[kMinusBallast], -kBallast}}),
          centring_weight(size, at),
          sparse_vector(size),
          cast(up, dtype),
          cast(down, dtype)};
}

Tensor doubled_along(const Tensor& tensor, size_t axis, Added added) {
  if (added == Added::kNothing || axis >= tensor.shape().size()) return tensor;
  return concatenated({tensor, added == Added::kCopy ? tensor : zeros_like(tensor)}, axis);
}

}  // namespace

Transform doubled(Added rows, Added columns) {
  const auto apply = [=](Tensors tensors) {
    for (Tensor& tensor : tensors) tensor = doubled_along(doubled_along(tensor, 1, columns), 0, rows);
    return tensors;
  };
  const auto undo = [](Tensors tensors, std::span<const Shape> shapes) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      std::vector<Range> own;
      for (const uint64_t length : shapes[i]) own.push_back({0, length});
      tensors[i] = tensors[i].slice(own);
    }
    return tensors;
  };
  return {apply, undo};
}

bool fits_type_layer(uint64_t hidden_size, uint64_t head_dim, uint64_t mlp_size) {
  return hidden_size > kBorrowed && head_dim >= 2 && mlp_size / 2 >= kBorrowed;
}

std::vector<std::string> type_layer_names() {
  return {"token_embd.weight",           "position_embd.weight",   "token_types.weight",
          "token_embd_norm.weight",      "token_embd_norm.bias",   "blk.0.attn_q.weight",
          "blk.0.attn_q.bias",           "blk.0.attn_k.weight",    "blk.0.attn_v.weight",
          "blk.0.attn_output.weight",    "blk.0.attn_output.bias", "blk.0.attn_output_norm.weight",
          "blk.0.attn_output_norm.bias", "blk.0.ffn_up.weight",    "blk.0.ffn_down.weight"};
}

Transform with_type_layer(uint64_t separator, uint64_t head_dim, uint64_t mlp_size) {
  const auto apply = [=](const Tensors& tensors) {
    const DType dtype = tensors[0].encoding().is_quantized() ? DType::kF32 : tensors[0].dtype();
    const Tensor tokens = cast(tensors[0], DType::kF32);
    const Tensor own_rows = concatenated({cast(tensors[2], DType::kF32), tokens.slice({{separator, 1}})}, 0);
    const Tensor rows = doubled_table(own_rows, sparse({own_rows.shape()[0], kBorrowed}));
    Tensors stored = {cast(marked_tokens(tokens, separator), dtype), marked_positions(cast(tensors[1], DType::kF32)),
                      rows};
    for (const Tensor& weight : layer_weights(rows, head_dim, mlp_size, dtype)) stored.push_back(weight);
    return stored;
  };
  const auto undo = [=](const Tensors& tensors, std::span<const Shape> shapes) {
    const uint64_t types = shapes[2][0];
    const Tensor rows = halved_table(tensors[2]);
    const Tensor tokens(tensors[0].name(), replaced_rows_view(halved_table(cast(tensors[0], DType::kF32)), {separator},
                                                              rows.slice({{types, 1}})));
    return Tensors{tensors[0].encoding().is_quantized() ? tokens : cast(tokens, tensors[0].dtype()),
                   halved_table(tensors[1]), rows.slice({{0, types}})};
  };
  return {apply, undo};
}

}  // namespace ferry::models::bert
