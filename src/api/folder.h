// What is in a model's folder. Only here do names matter: they pick the file, whose bytes then tell its format.
#pragma once

#include <string>
#include <vector>

#include "tensorferry/archive.h"

namespace ferry {

// The path of the file to open for `folder`. Throws if there is none, or more than one that might be meant.
std::string find_weights(const std::string& folder);

// Attaches the configs, tokenizer files and documents in `folder`, and lists whatever else was not read.
void add_other_files(const std::string& folder, Archive& archive);

// For the first of the plain cuts "x.part1of3" or "x-split-a", the paths of all of them. Otherwise just `path`.
std::vector<std::string> find_cuts(const std::string& path);

}  // namespace ferry
