// A folder as one input. Each file is a line "==> NAME SIZE" after a line break, and then its contents. Zeros fill it
// up to SIZE, so that a seed need not carry its weights.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/place.h"

namespace ferry::fuzz {

struct BundledFile {
  std::string name;
  size_t size;
  std::string contents;
};

// None if it is no bundle.
std::vector<BundledFile> unbundle(std::string_view input);
std::string bundle(const std::vector<BundledFile>& files);

// A folder that holds them, in memory.
Place folder_of(const std::vector<BundledFile>& files);

}  // namespace ferry::fuzz
