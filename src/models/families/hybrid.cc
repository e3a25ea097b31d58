#include "models/families/hybrid.h"

#include <algorithm>

namespace ferry::models::hybrid {
namespace {

// Appends a vector with a zero for each row of a matrix. The vector is a view, so planning allocates nothing for it.
Transforms append_zero_bias() {
  const auto append_column = [](Tensors tensors) {
    const uint64_t rows = tensors[0].shape()[0];
    tensors.push_back(tensors[0].slice({{0, rows}, {0, 1}}).reshape({rows}));
    return tensors;
  };
  const auto drop_column = [](const Tensors& tensors, std::span<const Shape> /*shapes*/) {
    return Tensors{tensors[0]};
  };
  const auto zero = [](float /*value*/) { return 0.0F; };
  return {{append_column, drop_column}, only(1, map_values(zero, zero))};
}

}  // namespace

LayerMask size_by_layer(Keys& keys, std::string_view key, std::string_view gguf, LayerMask has_part, uint64_t assumed) {
  Hyperparameters& config = keys.config();
  if (keys.to_gguf()) {
    std::vector<uint64_t> sizes;
    for (const bool has : has_part) sizes.push_back(has ? config.size(key) : 0);
    std::ranges::min(sizes) != 0 ? keys.set_count(gguf, sizes[0]) : keys.set_per_layer(gguf, sizes);
    return has_part;
  }
  const std::vector<uint64_t> sizes = keys.get_per_layer(gguf, config.layers(), assumed);
  const uint64_t size = std::ranges::max(sizes);
  if (std::ranges::any_of(sizes, [&](uint64_t one) { return one != 0 && one != size; })) {
    fail<UnsupportedError>("metadata key {} differs between layers, and transformers has one {} for all",
                           quote(keys.full_name(gguf)), key);
  }
  if (size != 0) config.set_count(key, size);
  return {sizes.begin(), sizes.end()};
}

LayerMask attention_sizes(Keys& keys, LayerMask attends) {
  constexpr std::string_view kKey = "num_key_value_heads";
  Hyperparameters& config = keys.config();
  const uint64_t heads = keys.size("num_attention_heads", "attention.head_count");
  if (keys.from_gguf() || !config.has(kKey)) config.set_count(kKey, heads);
  attends = size_by_layer(keys, kKey, "attention.head_count_kv", std::move(attends), heads);
  check_kv_heads(config, config.size(kKey));
  head_dimension(keys);
  return attends;
}

void needs_both_kinds(const Keys& keys, const LayerMask& attends, bool has_recurrent_layer) {
  if (keys.from_gguf() || (has_recurrent_layer && std::ranges::count(attends, true) != 0)) return;
  inexact(keys, "llama.cpp cannot run a {} model that has no {} layer", keys.model().family->architecture,
          has_recurrent_layer ? "attention" : "recurrent");
}

void attention_without_rope(Keys& keys) {
  const uint64_t head_dim = keys.config().size("head_dim");
  keys.derived("attention.value_length", head_dim);
  if (keys.to_gguf()) {
    keys.set_count("rope.dimension_count", head_dim);
    keys.set("rope.scaling.finetuned", false);
  }
  keys.ignore({"rope.dimension_count", "rope.freq_base", "rope.scaling.finetuned", "rope.scaling.type",
               "rope.scaling.factor", "rope.scaling.original_context_length"});
}

void matrix_with_required_bias(const Module& module, Slot matrix, std::string_view gguf, bool has_bias,
                               std::string_view bias, std::string_view gguf_bias) {
  const uint64_t rows = matrix.shape.front();
  Transforms transforms = {reshape({rows, matrix.shape.back()})};
  if (has_bias) {
    module.add(matrix.name, gguf, matrix.shape, transforms);
    return module.add(bias, gguf_bias, {rows});
  }
  std::ranges::move(append_zero_bias(), std::back_inserter(transforms));
  module.add_group({std::move(matrix)}, {std::string(gguf), std::string(gguf_bias)}, transforms);
}

}  // namespace ferry::models::hybrid
