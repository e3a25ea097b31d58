// What is in a model's folder. Only here do names matter: they pick the file, whose bytes then tell its format.
#pragma once

#include <string>
#include <vector>

#include "io/place.h"
#include "tensorferry/archive.h"

namespace ferry {

// The names in a folder. Of one that cannot be listed, those of a model's usual files that are there.
std::vector<std::string> names_in(const Place& folder);

// The file to open for `folder`. Throws if there is none, or more than one that might be meant.
Place find_weights(const Place& folder);

// Attaches the configs, tokenizer files and documents in `folder`, and lists whatever else was not read.
void add_other_files(const Place& folder, Archive& archive);

// For the first of the plain cuts "x.part1of3" or "x-split-a", all of them. Otherwise just `file`.
std::vector<Place> find_cuts(const Place& file);

}  // namespace ferry
