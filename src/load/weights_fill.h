// Fills the allocations of any number of backends in one run of the engine.
#pragma once

#include <span>

#include "load/weights_recipe.h"

namespace ferry {

struct BackendMemory {
  Backend* backend;
  Allocation allocation;
};

struct PlacedRecipe {
  const WeightRecipe* recipe;
  size_t memory;  // An index among the BackendMemory.
  uint64_t offset;
};

// Reads the segments in the order of the files. A segment that several weights share is read and converted once. The
// progress counts `bytes_before` as done, and as a part of its total.
void fill_weights(std::span<const BackendMemory> memories, std::span<const PlacedRecipe> weights,
                  const ReadOptions& options, uint64_t bytes_before);

// Returns the number of bytes that `fill_weights` adds to the progress for these recipes.
uint64_t bytes_to_fill(std::span<const PlacedRecipe> weights);

}  // namespace ferry
