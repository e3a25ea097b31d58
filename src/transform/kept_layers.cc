#include "transform/kept_layers.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/archive_details.h"
#include "tensor/rearranged.h"

namespace ferry {

std::vector<bool> every_nth(uint64_t layers, uint64_t period, Phase phase) {
  const uint64_t place = phase == Phase::kLast ? period - 1 : phase == Phase::kSecond ? 1 : 0;
  std::vector<bool> flags(layers);
  for (uint64_t layer = 0; period != 0 && layer < layers; ++layer) flags[layer] = layer % period == place;
  return flags;
}

std::optional<uint64_t> layer_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  const size_t dot = name.find('.', prefix.size());
  if (dot == std::string_view::npos) return std::nullopt;
  return parse_number<uint64_t>(name.substr(prefix.size(), dot - prefix.size()));
}

KeptLayers::KeptLayers(uint64_t count, std::span<const uint32_t> removed) : removed_(removed.begin(), removed.end()) {
  constexpr uint64_t kMostLayers = 4096;
  if (count == 0 || count > kMostLayers)
    fail<FormatError>("--prune-layers takes a model of 1 to {} layers, and this one counts {}", kMostLayers, count);
  is_kept_.assign(count, true);
  for (const uint32_t layer : removed) {
    if (layer >= count)
      fail<std::invalid_argument>("--prune-layers names layer {}, but the model's layers are 0 to {}", layer,
                                  count - 1);
    if (!is_kept_[layer]) fail<std::invalid_argument>("--prune-layers names layer {} twice", layer);
    is_kept_[layer] = false;
  }
  if (new_count() == 0) fail<std::invalid_argument>("--prune-layers names every layer of the model");
  std::ranges::sort(removed_);
}

uint64_t KeptLayers::count_below(uint64_t layer) const {
  return layer - static_cast<uint64_t>(std::lower_bound(removed_.begin(), removed_.end(), layer) - removed_.begin());
}

bool KeptLayers::keeps_phases(uint64_t period) const {
  for (uint64_t layer = 0; period != 0 && layer < old_count(); ++layer) {
    if (has(layer) && count_below(layer) % period != layer % period) return false;
  }
  return true;
}

bool KeptLayers::keeps_groups(uint64_t period) const {
  for (uint64_t layer = 0; period != 0 && layer < old_count(); ++layer) {
    if (has(layer) && count_below(layer) / period != layer / period) return false;
  }
  return true;
}

Tensor KeptLayers::pick(const Tensor& matrix, size_t axis) const {
  const Shape& shape = matrix.shape();
  if (shape.size() != 2 || matrix.size() == 0 || shape[axis] % old_count() != 0) {
    fail<FormatError>("tensor {} has the shape {}, which has no equal share for each of {}", quote(matrix.name()),
                      format_shape(shape), count_of(old_count(), "layer"));
  }
  const uint64_t share = shape[axis] / old_count();
  std::vector<Tensor> runs;
  for (uint64_t first = 0, end = 0; first < old_count(); first = end + 1) {
    for (end = first; end < old_count() && has(end);) ++end;
    std::vector<Range> ranges{{0, shape[0]}, {0, shape[1]}};
    ranges[axis] = {first * share, (end - first) * share};
    if (end != first) runs.push_back(matrix.slice(ranges));
  }
  return runs.size() == 1 ? runs[0] : concatenated(std::move(runs), axis);
}

FormerNames KeptLayers::renumber(Archive& model, std::string_view prefix) const {
  FormerNames former_names;
  TensorList tensors;
  std::vector<size_t> new_places;
  for (const Tensor& tensor : model.tensors) {
    new_places.push_back(tensors.size());
    const std::optional<uint64_t> layer = layer_after(prefix, tensor.name());
    if (!layer) {
      tensors.add(tensor);
    } else if (has(*layer)) {
      const std::string rest = tensor.name().substr(tensor.name().find('.', prefix.size()));
      const std::string name = fmt::format("{}{}{}", prefix, count_below(*layer), rest);
      tensors.add(tensor.renamed(name));
      former_names.emplace(name, tensor.name());
    }
  }
  for (size_t& start : edit_details(model).shard_starts)
    start = start < new_places.size() ? new_places[start] : tensors.size();
  model.tensors = std::move(tensors);
  return former_names;
}

}  // namespace ferry
