#include "models/diffusion/layouts.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "models/transforms.h"
#include "tensor/rearranged.h"

namespace ferry::diffusion {
namespace {

// One tensor of the original, and the tensors of diffusers that hold the same values.
struct Link {
  const Mapping* mapping;
  std::string original;
  std::vector<std::string> diffusers;
  bool is_required;
  bool swaps_halves;
};

void add_links(const Section& section, const std::string& number, bool is_last, std::vector<Link>& links) {
  for (const Mapping& mapping : section.mappings) {
    if (mapping.presence == Mapping::kNotInLast && is_last) continue;
    const bool swaps = mapping.kind == Mapping::kSwapped || (mapping.kind == Mapping::kSwappedInLast && is_last);
    for (const std::string_view ending : mapping.kind == Mapping::kTensor ? Names{""} : Names{".weight", ".bias"}) {
      std::vector<std::string> parts;
      for (const std::string_view part : mapping.diffusers)
        parts.push_back(fmt::format("{}{}{}{}", section.diffusers, number, part, ending));
      links.push_back({&mapping, fmt::format("{}{}{}{}", section.original, number, mapping.original, ending),
                       std::move(parts), mapping.presence != Mapping::kOptional, swaps});
    }
  }
}

// Returns the links of a model with as many blocks as `tensors` have. `prefix` says which names those tensors have.
std::vector<Link> links_of(const DiffusersForm& form, const TensorList& tensors, std::string_view Section::*prefix) {
  constexpr uint64_t kMostBlocks = 1024;
  std::vector<Link> links;
  for (const Section& section : form.sections) {
    if (section.original.empty()) {
      add_links(section, "", false, links);
      continue;
    }
    const uint64_t count = count_blocks(tensors, section.*prefix);
    if (count > kMostBlocks) fail<FormatError>("the model has {} blocks; the limit is {}", count, kMostBlocks);
    for (uint64_t i = 0; i < count; ++i) add_links(section, fmt::format("{}.", i), i + 1 == count, links);
  }
  return links;
}

// Cuts a tensor's rows into `count` parts. The last has `last_share` times as many rows as each other one.
models::Tensors cut_rows(const Tensor& tensor, size_t count, uint64_t last_share) {
  if (count == 1) return {tensor};
  const uint64_t shares = count - 1 + last_share;
  if (tensor.shape().empty() || tensor.size() == 0 || tensor.shape()[0] % shares != 0) {
    fail<FormatError>("tensor {} has the shape {}, but its rows must be a multiple of {}", quote(tensor.name()),
                      format_shape(tensor.shape()), shares);
  }
  std::vector<uint64_t> lengths(count, tensor.shape()[0] / shares);
  lengths.back() *= last_share;
  return models::split(0, lengths).apply({tensor});
}

// The inverse of `cut_rows`.
Tensor joined_rows(const models::Tensors& parts, uint64_t last_share) {
  if (parts.size() == 1) return parts[0];
  for (const Tensor& part : parts) {
    Shape expected = parts[0].shape();
    if (!expected.empty() && &part == &parts.back()) expected[0] *= last_share;
    if (expected.empty() || part.size() == 0 || part.shape() != expected) {
      fail<FormatError>("tensor {} has the shape {}, which does not fit {} of shape {}", quote(part.name()),
                        format_shape(part.shape()), quote(parts[0].name()), format_shape(parts[0].shape()));
    }
  }
  return concatenated(parts, 0);
}

Tensor with_halves_swapped(const Tensor& tensor) {
  const models::Tensors halves = cut_rows(tensor, 2, 1);
  return concatenated({halves[1], halves[0]}, 0);
}

// Hands out a model's tensors, and reports those that were missing and those that nobody asked for.
class Stock {
 public:
  explicit Stock(const TensorList& tensors) : tensors_(tensors) {}

  // Returns all of the tensors `names`, or none of them.
  models::Tensors take(std::span<const std::string> names, bool is_required) {
    models::Tensors found;
    std::vector<std::string> absent;
    for (const std::string& name : names) {
      const Tensor* tensor = tensors_.find(name);
      tensor != nullptr ? found.push_back(*tensor) : absent.push_back(name);
      taken_.insert(name);
    }
    if (absent.empty()) return found;
    if (is_required || !found.empty()) missing_.insert(missing_.end(), absent.begin(), absent.end());
    return {};
  }

  void check(const Leniency& leniency, std::string_view form) const {
    constexpr std::string_view kCure = "--raw moves the tensors as they are";
    std::vector<std::string> strays;
    for (const Tensor& tensor : tensors_) {
      if (!taken_.contains(tensor.name())) strays.push_back(tensor.name());
    }
    if (!missing_.empty())
      inexact(leniency, "the model lacks {}, which {} needs; {}", quote_some(missing_), form, kCure);
    if (!strays.empty()) inexact(leniency, "{} has no place for {}; {}", form, quote_some(strays), kCure);
  }

 private:
  const TensorList& tensors_;
  std::unordered_set<std::string> taken_;
  std::vector<std::string> missing_;
};

// Returns the tensors of blocks that are absent although another block has their counterpart.
std::vector<std::string> missing_from_blocks(const DiffusersForm& form, const TensorList& tensors) {
  const std::vector<Link> links = links_of(form, tensors, &Section::original);
  const auto kind_of = [](const Link& link) { return std::pair(link.mapping, link.original.ends_with(".bias")); };
  std::set<std::pair<const Mapping*, bool>> present;
  for (const Link& link : links) {
    if (tensors.find(link.original) != nullptr) present.insert(kind_of(link));
  }
  std::vector<std::string> missing;
  for (const Link& link : links) {
    if (link.is_required && present.contains(kind_of(link)) && tensors.find(link.original) == nullptr)
      missing.push_back(link.original);
  }
  return missing;
}

}  // namespace

TensorList to_original(const DiffusersForm& form, const TensorList& tensors, const Leniency& leniency) {
  Stock stock(tensors);
  TensorList result;
  for (const Link& link : links_of(form, tensors, &Section::diffusers)) {
    const models::Tensors parts = stock.take(link.diffusers, link.is_required);
    if (parts.empty()) continue;
    const Tensor whole = joined_rows(parts, link.mapping->last_share);
    result.add((link.swaps_halves ? with_halves_swapped(whole) : whole).renamed(link.original));
  }
  stock.check(leniency, "the original layout");
  return result;
}

TensorList to_diffusers(const DiffusersForm& form, const TensorList& tensors, const Leniency& leniency) {
  Stock stock(tensors);
  TensorList result;
  for (const Link& link : links_of(form, tensors, &Section::original)) {
    const models::Tensors whole = stock.take({&link.original, 1}, link.is_required);
    if (whole.empty()) continue;
    const models::Tensors parts = cut_rows(link.swaps_halves ? with_halves_swapped(whole[0]) : whole[0],
                                           link.diffusers.size(), link.mapping->last_share);
    for (size_t i = 0; i < parts.size(); ++i) result.add(parts[i].renamed(link.diffusers[i]));
  }
  stock.check(leniency, fmt::format("diffusers' {}", form.class_names[0]));
  return result;
}

std::unordered_map<std::string, std::string> original_names(const DiffusersForm& form, const TensorList& tensors) {
  std::unordered_map<std::string, std::string> names;
  for (const Link& link : links_of(form, tensors, &Section::diffusers)) {
    for (const std::string& part : link.diffusers) names[part] = link.original;
  }
  return names;
}

std::vector<std::string> missing_tensors(const Architecture& architecture, const TensorList& tensors) {
  std::set<std::string> missing;
  for (std::string_view end : architecture.ends) {
    if (std::ranges::any_of(tensors, [&](const Tensor& tensor) { return is_listed({end}, tensor.name()); })) continue;
    if (end.starts_with('^')) end.remove_prefix(1);
    if (end.ends_with('.')) end.remove_suffix(1);
    missing.emplace(end);
  }
  if (architecture.diffusers) {
    for (std::string& name : missing_from_blocks(*architecture.diffusers, tensors)) missing.insert(std::move(name));
    for (const Mapping& mapping : architecture.diffusers->sections[0].mappings) {
      const std::string layer(mapping.original);
      if (tensors.find(layer + ".bias") != nullptr && tensors.find(layer + ".weight") == nullptr)
        missing.insert(layer + ".weight");
    }
  }
  return {missing.begin(), missing.end()};
}

bool has_each_kind_of_layer(const DiffusersForm& form, const TensorList& tensors) {
  std::unordered_map<const Mapping*, bool> is_present;
  for (const Link& link : links_of(form, tensors, &Section::original)) {
    if (link.is_required) is_present[link.mapping] |= tensors.find(link.original) != nullptr;
  }
  return std::ranges::all_of(is_present, [](const auto& entry) { return entry.second; });
}

}  // namespace ferry::diffusion
