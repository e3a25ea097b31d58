// The layer works on five channels of the embedding, whose own values it drowns out:
//
//   position   The token's position, times kStep.
//   marker     kMarker for [SEP], whose row of the embedding holds nothing else.
//   balance    Minus the sum of those two, so that they do not move a norm's mean.
//   ballast    Two channels with +kBallast and -kBallast. They fix the variance, so the first norm only centres a
//   token.
//
// With p for a token's position and m for 1 at [SEP] and 0 elsewhere, token i attends to token j by these scores:
//
//   head 0     m[j] * (p[i] - 1/2) - p[j]   [CLS] scores 0, and only a [SEP] that comes before token i scores more.
//   head 1     m[j] * (m[i] - 1/2)          A [SEP] attends to itself, and no other token does so.
//
// The value of both heads is m[j]. The output matrix turns the first into the difference between the types, and the
// second into the true embedding of [SEP]. The attention's norm then clears the five channels, and the MLP is zero.
//
// The layer survives quantization to any type that has a code for 0. No block of a matrix has more than one large
// weight, and the position, the marker and the balance lie far apart, so that each sets the scale of its own block when
// llama.cpp quantizes the activations.
#include "models/encoders/bert_type_layer.h"

#include <algorithm>
#include <cmath>

#include "tensor/low_rank.h"
#include "tensor/rearranged.h"
#include "tensor/sparse.h"
#include "tensor/transposed.h"
#include "tensor/values.h"

namespace ferry::models::bert {
namespace {

// The embeddings' own values are below 1, and all of these are powers of two, which every float type holds exactly.
constexpr float kStep = 4;
constexpr float kMarker = 256;
constexpr float kBallast = 0x1p20F;
constexpr float kSharpness = 32;         // Scales the queries and the keys, so that the softmax picks one token.
constexpr float kGain = 1024;            // Keeps the variance far above the epsilon of the layer's last norm.
constexpr uint64_t kLastPosition = 512;  // Later positions count as this one, so that the keys fit in f16.

struct Channels {
  explicit Channels(uint64_t hidden_size) : position(hidden_size / 2), marker(hidden_size - 1) {}

  uint64_t position;
  uint64_t marker;
  uint64_t balance = 2;
  uint64_t ballast = 0;  // The first of the two.
};

Tensor marked_tokens(const Tensor& tokens, uint64_t separator) {
  const Channels at(tokens.shape()[1]);
  const Tensor row = sparse({1, tokens.shape()[1]}, {{0, at.marker, kMarker}, {0, at.balance, -kMarker}});
  return {tokens.name(), replaced_rows_view(tokens, {separator}, row)};
}

Tensor marked_positions(const Tensor& positions) {
  const uint64_t count = positions.shape()[0];
  const Channels at(positions.shape()[1]);
  std::vector<SparseEntry> factors;
  for (uint64_t row = 0; row < std::min(count, kLastPosition); ++row)
    factors.push_back({row, 0, static_cast<float>(row) / kLastPosition});
  constexpr float kLast = kStep * kLastPosition;
  const Tensor added = sparse(
      {2, positions.shape()[1]},
      {{0, at.position, kLast}, {0, at.balance, -kLast}, {1, at.ballast, kBallast}, {1, at.ballast + 1, -kBallast}});
  return {positions.name(), low_rank_view(positions, {sparse({count, 2}, std::move(factors), 1), added, 1})};
}

// Returns a norm's weight that is `value` but for the `cleared` channels.
Tensor norm_weight(uint64_t size, float value, std::initializer_list<uint64_t> cleared) {
  std::vector<SparseEntry> zeros;
  for (const uint64_t channel : cleared) zeros.push_back({0, channel, 0});
  return sparse({1, size}, std::move(zeros), value).reshape({size});
}

// Returns the weights in the order of `type_layer_names`. `rows` has the two types and then the embedding of [SEP].
Tensors layer_weights(const Tensor& rows, uint64_t head_dim, uint64_t mlp_size, DType dtype) {
  const uint64_t size = rows.shape()[1];
  const Channels at(size);
  const Shape square = {size, size};
  const auto matrix = [&](std::vector<SparseEntry> entries) { return cast(sparse(square, std::move(entries)), dtype); };
  const uint64_t second = head_dim;  // The first channel of head 1.
  constexpr float kP = kSharpness / kStep;
  constexpr float kM = kSharpness / kMarker;
  const Tensor mix = sparse({3, size}, {{0, 0, -1}, {1, 0, 1}, {2, second, 1}});
  const Tensor zeros = sparse({1, size}).reshape({size});
  return {
      norm_weight(size, kBallast * std::sqrt(2 / static_cast<float>(size)), {at.ballast, at.ballast + 1}),
      zeros,
      matrix({{0, at.position, kP}, {second, at.marker, kM}}),
      sparse({1, size}, {{0, 0, -kSharpness / 2}, {0, 1, -kSharpness}, {0, second, -kSharpness / 2}}).reshape({size}),
      matrix({{0, at.marker, kM}, {1, at.position, kP}, {second, at.marker, kM}}),
      matrix({{0, at.marker, 1 / kMarker}, {second, at.marker, 1 / kMarker}}),
      cast({"output", low_rank_view(sparse(square), {transposed(rows), mix, 1})}, dtype),
      norm_weight(size, kGain, {at.position, at.marker, at.balance, at.ballast, at.ballast + 1}),
      zeros,
      cast(sparse({mlp_size, size}), dtype),
      cast(sparse({size, mlp_size}), dtype)};
}

}  // namespace

std::vector<std::string> type_layer_names() {
  return {"token_embd.weight",        "position_embd.weight",          "token_types.weight",
          "token_embd_norm.weight",   "token_embd_norm.bias",          "blk.0.attn_q.weight",
          "blk.0.attn_q.bias",        "blk.0.attn_k.weight",           "blk.0.attn_v.weight",
          "blk.0.attn_output.weight", "blk.0.attn_output_norm.weight", "blk.0.attn_output_norm.bias",
          "blk.0.ffn_up.weight",      "blk.0.ffn_down.weight"};
}

Transform with_type_layer(uint64_t separator, uint64_t head_dim, uint64_t mlp_size) {
  const auto apply = [=](const Tensors& tensors) {
    const Tensor& tokens = tensors[0];
    const DType dtype = tokens.encoding().is_quantized() ? DType::kF32 : tokens.dtype();
    const Tensor positions = cast(tensors[1], DType::kF32);
    const Tensor rows =
        concatenated({cast(tensors[2], DType::kF32), cast(tokens.slice({{separator, 1}}), DType::kF32)}, 0);
    Tensors stored = {cast(marked_tokens(cast(tokens, DType::kF32), separator), dtype), marked_positions(positions),
                      concatenated({rows, positions}, 0)};
    for (const Tensor& weight : layer_weights(rows, head_dim, mlp_size, dtype)) stored.push_back(weight);
    return stored;
  };
  const auto undo = [=](const Tensors& tensors, std::span<const Shape> shapes) {
    const Tensor& originals = tensors[2];
    const Tensor tokens(tensors[0].name(),
                        replaced_rows_view(cast(tensors[0], DType::kF32), {separator}, originals.slice({{2, 1}})));
    return Tensors{tensors[0].encoding().is_quantized() ? tokens : cast(tokens, tensors[0].dtype()),
                   originals.slice({{3, shapes[1][0]}}), originals.slice({{0, 2}})};
  };
  return {apply, undo};
}

}  // namespace ferry::models::bert
