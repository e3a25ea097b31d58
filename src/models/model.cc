#include "models/model.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "base/names.h"

namespace ferry::recipes {

std::string Slot::folder_name(uint32_t expert) const {
  const std::string own = replace_all(weight->folder, "{}", std::to_string(expert));
  return layer ? fmt::format("model.layers.{}.{}", *layer, own) : own;
}

std::string Slot::sbs_name() const {
  return layer ? fmt::format("{}_{}", weight->sbs, *layer) : std::string(weight->sbs);
}

std::string Slot::gguf_name() const {
  return layer ? fmt::format("blk.{}.{}", *layer, weight->gguf) : std::string(weight->gguf);
}

bool Model::has_head() const {
  return std::ranges::any_of(slots, [](const Slot& slot) { return slot.weight->folder == kHead; });
}

void for_each_slot(const Recipe& recipe, const Settings& settings, const std::function<void(Slot)>& visit) {
  for (const Weight& weight : recipe.outer) visit({&weight, std::nullopt});
  for (uint32_t layer = 0; layer < settings.layers; ++layer) {
    for (const Weight& weight : recipe.layer) {
      if (weight.only_if.empty() || settings.options.contains(weight.only_if)) visit({&weight, layer});
    }
  }
}

Shape shape_of(const Weight& weight, const Settings& settings) {
  const uint64_t head = settings.head_size;
  const uint64_t sizes[] = {settings.vocabulary,      settings.width, settings.hidden, settings.heads * head,
                            settings.kv_heads * head, head,           settings.experts};  // By Axis.
  Shape shape;
  for (const Axis axis : weight.shape) shape.push_back(sizes[axis]);
  return shape;
}

void settle_sizes(Settings& settings, const Context& context) {
  if (settings.kv_heads == 0) settings.kv_heads = settings.heads;
  if (settings.head_size == 0) settings.head_size = settings.width / settings.heads;
  const auto require = [&](bool holds, const std::string& otherwise) {
    if (!holds) fail<FormatError>("{}: the config has {}", printable(context.where), otherwise);
  };
  constexpr uint32_t kLargestHead = 1 << 14;
  constexpr uint64_t kMostExperts = 1024;
  require(settings.vocabulary != 0, "no vocab_size");
  require(settings.heads % settings.kv_heads == 0,
          fmt::format("{} attention heads, which is no multiple of its {} key-value heads", settings.heads,
                      settings.kv_heads));
  require(settings.head_size != 0 && settings.head_size % 2 == 0 && settings.head_size <= kLargestHead,
          fmt::format("a head size of {}, which must be even and from 2 to {}", settings.head_size, kLargestHead));
  require(settings.experts <= kMostExperts && uint64_t{settings.experts} * settings.layers <= 256 * kMostExperts,
          fmt::format("{} experts in each of {} layers, which is too many", settings.experts, settings.layers));
  require(settings.experts_used <= settings.experts,
          fmt::format("{} experts for each token, of {}", settings.experts_used, settings.experts));
  check_token_count(context.limits, context.where, settings.vocabulary);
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

}  // namespace ferry::recipes
