#include "formats/sbs/scales.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/names.h"

namespace ferry::sbs {
namespace {

// The kinds of matrix in gemma.cpp's order, and whether each has a scale if the config lists no scale_base_names.
constexpr std::pair<std::string_view, bool> kScaledKinds[] = {
    {"att_w", false},     {"att_ein", true},    {"qkv_ein", true},      {"qkv1_w", false},   {"qkv2_w", false},
    {"gr_lin_x_w", true}, {"gr_lin_y_w", true}, {"gr_lin_out_w", true}, {"gr_gate_w", true}, {"gating_ein", true},
    {"gating1_w", false}, {"gating2_w", false}, {"linear_w", true},
};

}  // namespace

std::vector<TocEntry*> scaled_entries(std::span<TocEntry> entries, const ModelConfig& config) {
  std::vector<std::string_view> kinds;
  for (const auto& [kind, by_default] : kScaledKinds) {
    if (config.scale_base_names.empty() ? by_default : std::ranges::count(config.scale_base_names, kind) != 0)
      kinds.push_back(kind);
  }
  std::map<std::pair<uint32_t, ptrdiff_t>, TocEntry*> by_place;
  for (TocEntry& entry : entries) {
    const auto [name, layer] = split_layer(entry.name);
    const auto kind = std::ranges::find(kinds, name);
    if (kind != kinds.end() && layer) by_place[{*layer, kind - kinds.begin()}] = &entry;
  }
  std::vector<TocEntry*> ordered;
  ordered.reserve(by_place.size());
  for (const auto& [place, entry] : by_place) ordered.push_back(entry);
  return ordered;
}

bool move_scales_into(std::span<TocEntry> entries, std::span<const float> scales, const ModelConfig& config,
                      const Leniency& leniency) {
  if (scales.empty()) return true;
  const std::vector<TocEntry*> scaled = scaled_entries(entries, config);
  if (scaled.size() != scales.size()) {
    inexact(Leniency{leniency.allow_inexact || scaled.empty(), leniency.on_warning},
            "add_scales gave {} for the {} that take one; they are stored, and apply to none",
            count_of(scales.size(), "scale"), count_of(scaled.size(), "tensor"));
    return false;
  }
  for (size_t i = 0; i < scaled.size(); ++i) {
    if (scaled[i]->scale == 1 || scaled[i]->scale_was_chosen) scaled[i]->scale *= scales[i];
  }
  return true;
}

void check_scales_without_table(std::vector<TocEntry> entries, std::span<const float> scales,
                                const Leniency& leniency) {
  const std::vector<TocEntry*> scaled = scaled_entries(entries, {});
  if (!scales.empty() && !scaled.empty() && scaled.size() != scales.size()) {
    inexact(leniency,
            "add_scales gave {} for the {} that take one, so neither gemma.cpp nor tensorferry will read the file",
            count_of(scales.size(), "scale"), count_of(scaled.size(), "tensor"));
  }
  for (size_t i = 0; scaled.size() == scales.size() && i < scaled.size(); ++i) {
    if (scaled[i]->scale == scales[i] && !scaled[i]->scale_was_chosen) scaled[i]->scale = 1;
  }
  std::vector<std::string> names;
  for (const TocEntry& entry : entries) {
    if (entry.scale == 1) continue;
    if (entry.scale_was_chosen) {
      fail<Error>(
          "tensor {} is out of range without its scale, which only a file with a config stores; use write_with_config",
          quote(entry.name));
    }
    names.push_back(entry.name);
  }
  if (!names.empty())
    inexact(leniency, "with no config there is no table of contents, so these lose their scales: {}",
            quote_some(names));
}

}  // namespace ferry::sbs
