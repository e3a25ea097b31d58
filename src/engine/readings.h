// Decides which of the files' tensors are read together, and in what order.
#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "engine/fill.h"

namespace ferry {

// A tensor of a file, by their indexes.
struct Slot {
  size_t file;
  size_t tensor;
};

// The slots that one pass fills. No two are in the same file.
using Reading = std::vector<Slot>;

struct Readings {
  // These are in the order of the first file that has each tensor. Readings of the same name are neighbours.
  std::list<Reading> ready;
  // The dependent parts of each multipart tensor, which wait for its first part.
  std::unordered_map<const MultipartTensor*, std::list<Reading>> dependents;
  ReadList remote;
};

inline PassTarget target_of(const OutputTensor& tensor) {
  return {&tensor.source, tensor.encoding, tensor.pass_options};
}

Readings plan_readings(std::span<const FillFile> files);

}  // namespace ferry
