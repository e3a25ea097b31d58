#include "models/model.h"

#include <algorithm>

#include "base/names.h"

namespace ferry::models {

bool Model::has_head() const {
  return std::ranges::any_of(weights, [](const Weight& weight) { return weight.gguf[0] == kGgufHead; });
}

std::string nearest_names(std::string_view name, std::vector<std::string_view> known) {
  std::vector<std::string> names;
  while (names.size() < 3 && !known.empty()) {
    NearestName nearest(first_code_points(name, 100));
    for (const std::string_view other : known) nearest.consider(other);
    names.emplace_back(nearest.name());
    std::erase(known, names.back());
  }
  return quote_some(names);
}

}  // namespace ferry::models
