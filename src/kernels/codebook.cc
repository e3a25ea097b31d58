#include "kernels/codebook.h"

#include <algorithm>
#include <set>

#include "kernels/grid.h"

namespace ferry {

Codebook::Codebook(std::span<const std::byte> entries, size_t dimensions) : dimensions_(dimensions) {
  const std::span values(reinterpret_cast<const int8_t*>(entries.data()), entries.size());
  const std::set<int8_t> levels(values.begin(), values.end());
  levels_.assign(levels.begin(), levels.end());

  std::vector<std::vector<uint8_t>> seconds_of_first(256);
  for (size_t index = 0; index < values.size() / dimensions; ++index) {
    size_t point = 0;
    size_t halves[2] = {};
    for (size_t i = dimensions; i-- > 0;) {
      const auto level =
          static_cast<size_t>(std::distance(levels.begin(), levels.find(values[index * dimensions + i])));
      point = point << bits_per_level(dimensions) | level;
      size_t& half = halves[2 * i / dimensions];
      half = half * levels.size() + level;
    }
    indexes_.resize(std::max(indexes_.size(), point + 1));
    indexes_[point] = static_cast<uint16_t>(index);
    seconds_of_first[halves[0]].push_back(static_cast<uint8_t>(halves[1]));
  }

  for (size_t first = 0; first < seconds_of_first.size(); ++first) {
    const std::vector<uint8_t>& seconds = seconds_of_first[first];
    for (size_t next = 0; next < seconds.size();) {
      Run& run = runs_.emplace_back();
      run.first_half = static_cast<uint8_t>(first);
      for (uint8_t& second : run.second_halves) second = seconds[std::min(next++, seconds.size() - 1)];
    }
  }
}

}  // namespace ferry
