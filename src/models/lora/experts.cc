// Splits the factors that an adapter has for all experts of a layer into a pair for each expert.
//
// PEFT adapts the parameters experts.gate_up_proj and experts.down_proj. Its lora_A is [experts x rank, in], with the
// expert as the slower index, and its lora_B is [out, rank x experts], with the expert as the faster index. The names
// do not say which parameter a pair belongs to, so the pair's shapes decide.
//
// MLX adapts switch_mlp.gate_proj, up_proj and down_proj, with [experts, rank, in] and [experts, out, rank].
#include "models/lora/experts.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "tensor/transposed.h"

namespace ferry::lora {
namespace {

// These models hold each expert's matrix as [in, out].
constexpr std::string_view kTransposedModels[] = {"gpt_oss", "aria", "aria_text", "ergo", "openai_privacy_filter"};

// The usual name of each layer of an expert, and Mixtral's name for it.
constexpr std::pair<std::string_view, std::string_view> kLayers[] = {
    {"gate_proj", "w1"}, {"up_proj", "w3"}, {"down_proj", "w2"}};

// Returns each expert's weight for `layer`, or nothing if the base stores the experts stacked.
std::vector<const Tensor*> separate_weights(const BaseNames& base, const std::string& experts, std::string_view layer) {
  const auto* names = std::ranges::find(kLayers, layer, &std::pair<std::string_view, std::string_view>::first);
  const std::string_view other = names != std::end(kLayers) ? names->second : layer;
  std::vector<const Tensor*> weights;
  for (;;) {
    const Tensor* weight = base.find(fmt::format("{}.{}.{}.weight", experts, weights.size(), layer));
    if (weight == nullptr) weight = base.find(fmt::format("{}.{}.{}.weight", experts, weights.size(), other));
    if (weight == nullptr || weight->shape().size() != 2) return weights;
    weights.push_back(weight);
  }
}

Tensor rows_of(const Tensor& matrix, uint64_t first, uint64_t count) {
  return matrix.slice({{first, count}, {0, matrix.shape()[1]}});
}

Tensor matrix_of(const Tensor& stack, uint64_t index) {
  const Shape& shape = stack.shape();
  return rows_of(stack.reshape({shape[0] * shape[1], shape[2]}), index * shape[1], shape[1]);
}

Change& change_for(Changes& changes, const Tensor& weight, const std::string& module, uint64_t rank) {
  Change& change = changes[weight.name()];
  if (change.rank != 0 || change.has_factors())
    fail<FormatError>("the adapter has two updates for {}", quote(weight.name()));
  change.module = module;
  change.rank = rank;
  return change;
}

void set_factors(Change& change, Factors factors) {
  change.a = std::move(factors.a);
  change.b = std::move(factors.b);
}

// `pair` holds the lora_A and lora_B of all experts. If their shapes fit the stacked `parameter`, this function adds
// each expert's factors to `changes` and returns true. `swaps` means that b * a is the transpose of an expert's matrix.
// `layers` names the layers whose rows the parameter concatenates, such as gate_proj and up_proj.
bool spread_parameter(Changes& changes, const Change& pair, const BaseNames& base, std::string_view parameter,
                      std::span<const std::string_view> layers, bool swaps) {
  const std::string module = fmt::format("{}.{}", pair.module, parameter);
  const Tensor* stack = base.find(module);
  std::vector<std::vector<const Tensor*>> weights;
  for (const std::string_view layer : layers) weights.push_back(separate_weights(base, pair.module, layer));
  Shape shape = stack != nullptr ? stack->shape() : Shape();
  if (stack == nullptr && !weights[0].empty() && weights[0].size() == weights.back().size())
    shape = {weights[0].size(), layers.size() * weights[0][0]->shape()[0], weights[0][0]->shape()[1]};

  const Shape& a = pair.a->shape();
  const Shape& b = pair.b->shape();
  if (shape.size() != 3 || shape[0] == 0 || a[0] % shape[0] != 0 ||
      shape != (swaps ? Shape{shape[0], a[1], b[0]} : Shape{shape[0], b[0], a[1]}))
    return false;
  const uint64_t count = shape[0];
  const uint64_t rank = a[0] / count;
  Change* stacked = stack != nullptr ? &change_for(changes, *stack, module, rank) : nullptr;
  for (uint64_t expert = 0; expert < count; ++expert) {
    Factors own{rows_of(*pair.a, expert * rank, rank),
                pair.b->slice({{0, b[0]}, {expert, rank, static_cast<int64_t>(count)}})};
    if (swaps) own = {transposed(own.b), transposed(own.a)};
    if (stacked != nullptr) stacked->stack.push_back(own);
    for (size_t i = 0; stacked == nullptr && i < layers.size(); ++i) {
      const uint64_t rows = shape[1] / layers.size();
      set_factors(change_for(changes, *weights[i][expert], module, rank), {own.a, rows_of(own.b, i * rows, rows)});
    }
  }
  return true;
}

bool spread_peft(Changes& changes, const Change& pair, const BaseNames& base, bool swaps) {
  constexpr std::array<std::string_view, 2> kGateAndUp = {"gate_proj", "up_proj"};
  constexpr std::array<std::string_view, 1> kDown = {"down_proj"};
  return spread_parameter(changes, pair, base, "gate_up_proj", kGateAndUp, swaps) ||
         spread_parameter(changes, pair, base, "down_proj", kDown, swaps);
}

bool spread_mlx(Changes& changes, const Change& pair, const BaseNames& base) {
  const uint64_t count = pair.a->shape()[0];
  const uint64_t rank = pair.a->shape()[1];
  const auto factors_of = [&](uint64_t i) { return Factors{matrix_of(*pair.a, i), matrix_of(*pair.b, i)}; };
  if (const Tensor* stack = base.find(pair.module + ".weight")) {
    if (stack->shape() != Shape{count, pair.b->shape()[1], pair.a->shape()[2]}) return false;
    Change& change = change_for(changes, *stack, pair.module, rank);
    for (uint64_t expert = 0; expert < count; ++expert) change.stack.push_back(factors_of(expert));
    return true;
  }
  std::vector<std::string_view> words = words_of(pair.module);
  if (words.size() < 2) return false;
  const std::string_view layer = words.back();
  words.pop_back();
  words.back() = "experts";
  const std::vector<const Tensor*> weights = separate_weights(base, joined(words), layer);
  if (weights.size() != count) return false;
  for (uint64_t expert = 0; expert < count; ++expert)
    set_factors(change_for(changes, *weights[expert], pair.module, rank), factors_of(expert));
  return true;
}

bool is_for_experts(const Change& change, bool is_mlx) {
  if (!change.a || !change.b || change.magnitudes || change.a->size() == 0 || change.b->size() == 0) return false;
  const Shape& a = change.a->shape();
  const Shape& b = change.b->shape();
  if (is_mlx) return a.size() == 3 && b.size() == 3 && a[0] == b[0];
  return change.module.ends_with("experts") && a.size() == 2 && b.size() == 2 && a[0] == b[1];
}

}  // namespace

void spread_over_experts(Changes& changes, const AdapterConfig& settings, const BaseNames& base,
                         std::string_view model_type) {
  std::vector<Change> pairs;
  std::erase_if(changes, [&](const auto& entry) {
    if (!is_for_experts(entry.second, settings.is_mlx())) return false;
    pairs.push_back(entry.second);
    return true;
  });
  const bool swaps = settings.has_older_experts() || std::ranges::count(kTransposedModels, model_type) != 0;
  for (const Change& pair : pairs) {
    if (settings.is_mlx() ? spread_mlx(changes, pair, base)
                          : spread_peft(changes, pair, base, swaps) || spread_peft(changes, pair, base, !swaps))
      continue;
    fail<FormatError>("the adapter's {} and {} fit none of the model's experts in {}; is this its base model?",
                      format_shape(pair.a->shape()), format_shape(pair.b->shape()), quote(pair.module));
  }
}

}  // namespace ferry::lora
