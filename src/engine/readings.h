// Decides which of the files' tensors are read together, and in what order.
#pragma once

#include <deque>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/fill.h"

namespace ferry {

// A tensor of a file, by their indexes.
struct Slot {
  size_t file;
  size_t tensor;
  size_t target = 0;  // The index of the PassTarget whose bytes it gets, once `merge_targets` has run.
};

// The slots that one pass fills. No two are in the same file.
using Reading = std::span<Slot>;

struct Readings {
  std::vector<Slot> slots;  // Every Reading is a range of this one list, since a file may have a million tensors.
  // These are in the order of the first file that has each tensor. Readings of the same name are neighbours.
  std::deque<Reading> ready;
  // The dependent parts of each multipart tensor, which wait for its first part.
  std::unordered_map<const MultipartTensor*, std::vector<Reading>> dependents;
  ReadList remote;
};

Readings plan_readings(std::span<const FillFile> files);

// Returns the distinct targets that a reading needs, and sets each slot's `target`.
std::vector<PassTarget> merge_targets(std::span<const FillFile> files, Reading reading);

}  // namespace ferry
