// Turns a request for a weight into a recipe: which slices of which tensors go where in the weight's bytes.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "io/extent.h"
#include "tensorferry/weights.h"

namespace ferry {

// Where a segment's bytes go in its weight. They are cut into runs of `run` bytes, which lie on a grid from `first` on.
struct Scatter {
  struct Axis {
    uint64_t count;
    uint64_t pitch;
  };

  uint64_t first = 0;
  uint64_t run = 0;
  std::vector<Axis> grid = {};  // The innermost axis comes first. There is none if the segment is one run.

  // Calls `write(offset in the weight, bytes)` for each run of `bytes`, which start at `offset` in the segment.
  template <class Write>
  void for_each_run(uint64_t offset, std::span<const std::byte> bytes, Write write) const {
    while (!bytes.empty()) {
      uint64_t place = first + offset % run;
      uint64_t index = offset / run;
      for (const auto& [count, pitch] : grid) {
        place += index % count * pitch;
        index /= count;
      }
      const size_t size = std::min<uint64_t>(run - offset % run, bytes.size());
      write(place, bytes.first(size));
      bytes = bytes.subspan(size);
      offset += size;
    }
  }
};

// A nonempty slice of one of the archive's tensors, which becomes a box of a weight.
struct Segment {
  Tensor tensor;
  // Segments with the same key have the same bytes once they are converted. Keys sort in the order of the files.
  std::vector<uint64_t> key;
  Scatter scatter = {};
};

struct WeightRecipe {
  Shape shape;
  Encoding encoding;
  float scale = 1;
  std::vector<Segment> segments = {};

  uint64_t nbytes() const;
  // Returns a text that is the same for recipes that give the same bytes from the same tensors.
  std::string key() const;
  // Returns where the weight lies, if a source holds all of its bytes in one run.
  std::optional<Location> location() const;
};

// How the parts of a weight are joined: along one of their axes, or along a new first axis.
struct Joining {
  size_t axis = 0;
  bool stacks = false;
};

// Throws what WeightLoader::concatenate documents. `name` is only for messages. Without `joining`, there is one part.
WeightRecipe make_recipe(const Archive& archive, std::string_view name, const std::vector<WeightPart>& parts,
                         std::optional<Joining> joining, const WeightRequest& request);

}  // namespace ferry
