#include "models/model.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "base/names.h"

namespace ferry::models {

std::string Parameter::folder_name(uint32_t expert) const {
  const std::string own = replace_all(weight->folder, "{}", std::to_string(expert));
  return layer ? fmt::format("model.layers.{}.{}", *layer, own) : own;
}

std::string Parameter::sbs_name() const {
  return layer ? fmt::format("{}_{}", weight->sbs, *layer) : std::string(weight->sbs);
}

std::string Parameter::gguf_name() const {
  return layer ? fmt::format("blk.{}.{}", *layer, weight->gguf) : std::string(weight->gguf);
}

bool Model::has_head() const {
  return std::ranges::any_of(parameters, [](const Parameter& parameter) { return parameter.weight->folder == kHead; });
}

void for_each_parameter(const Recipe& recipe, const Hyperparameters& hparams,
                        const std::function<void(Parameter)>& visit) {
  for (const Weight& weight : recipe.outer) visit({&weight, std::nullopt});
  for (uint32_t layer = 0; layer < hparams.num_hidden_layers; ++layer) {
    for (const Weight& weight : recipe.layer) {
      if (weight.only_if.empty() || hparams.enabled_flags.contains(weight.only_if)) visit({&weight, layer});
    }
  }
}

Shape shape_of(const Weight& weight, const Hyperparameters& hparams) {
  const uint64_t query_dim = uint64_t{hparams.num_attention_heads} * hparams.head_dim;
  const uint64_t key_value_dim = uint64_t{hparams.num_key_value_heads} * hparams.head_dim;
  // Indexed by Axis.
  const uint64_t sizes[] = {hparams.vocab_size, hparams.hidden_size, hparams.intermediate_size, query_dim,
                            key_value_dim,      hparams.head_dim,    hparams.num_local_experts};
  Shape shape;
  for (const Axis axis : weight.shape) shape.push_back(sizes[axis]);
  return shape;
}

void complete_sizes(Hyperparameters& hparams, const Context& context) {
  if (hparams.num_key_value_heads == 0) hparams.num_key_value_heads = hparams.num_attention_heads;
  if (hparams.head_dim == 0) hparams.head_dim = hparams.hidden_size / hparams.num_attention_heads;
  const auto require = [&](bool holds, const std::string& otherwise) {
    if (!holds) fail<FormatError>("{}: the config has {}", printable(context.where), otherwise);
  };
  constexpr uint32_t kMaxHeadDim = 1 << 14;
  constexpr uint64_t kMostExperts = 1024;
  require(hparams.vocab_size != 0, "no vocab_size");
  require(hparams.num_attention_heads % hparams.num_key_value_heads == 0,
          fmt::format("{} attention heads, which is no multiple of its {} key-value heads", hparams.num_attention_heads,
                      hparams.num_key_value_heads));
  require(hparams.head_dim != 0 && hparams.head_dim % 2 == 0 && hparams.head_dim <= kMaxHeadDim,
          fmt::format("a head size of {}, which must be even and from 2 to {}", hparams.head_dim, kMaxHeadDim));
  require(hparams.num_local_experts <= kMostExperts &&
              uint64_t{hparams.num_local_experts} * hparams.num_hidden_layers <= 256 * kMostExperts,
          fmt::format("{} experts in each of {} layers, which is too many", hparams.num_local_experts,
                      hparams.num_hidden_layers));
  require(hparams.num_experts_per_tok <= hparams.num_local_experts,
          fmt::format("{} experts for each token, of {}", hparams.num_experts_per_tok, hparams.num_local_experts));
  check_token_count(context.limits, context.where, hparams.vocab_size);
}

std::vector<bool> sliding_layers(uint32_t layers, uint32_t period) {
  std::vector<bool> slides(layers);
  for (uint32_t i = 0; i < layers; ++i) slides[i] = period == 0 || (i + 1) % period != 0;
  return slides;
}

std::optional<uint32_t> period_of(const std::vector<bool>& slides) {
  const auto period = static_cast<uint32_t>(std::find(slides.begin(), slides.end(), false) - slides.begin() + 1);
  return slides == sliding_layers(static_cast<uint32_t>(slides.size()), period) ? std::optional(period) : std::nullopt;
}

}  // namespace ferry::models
