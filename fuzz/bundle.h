// A bundle packs a folder into one fuzzer input. Each file is a line break, a line "==> NAME SIZE", and the contents.
// The file is padded with zeros up to SIZE, so that a seed need not carry its weights.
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

// Returns no files if `input` is not a bundle.
std::vector<BundledFile> unbundle(std::string_view input);
std::string bundle(const std::vector<BundledFile>& files);

// Returns an in-memory folder that holds the files.
Place folder_of(const std::vector<BundledFile>& files);

}  // namespace ferry::fuzz
