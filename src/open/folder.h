// What is in a model's folder. Only here do names matter: they pick the file, whose bytes then tell its format.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "io/place.h"
#include "tensorferry/archive.h"

namespace ferry {

// The names in a folder. Of one that cannot be listed, those of a model's usual files that are there.
std::vector<std::string> names_in(const Place& folder);

// transformers loads the file that a config names under this key, whatever else the folder holds.
inline constexpr std::string_view kWeightsKey = "transformers_weights";

// The config, if it has that key. One that does not is not parsed, since most jobs only copy it.
std::optional<Json> config_that_names_weights(const Source& config, const Limits& limits);

// The file to open for `folder`. Throws if there is none, or more than one that might be meant.
Place find_weights(const Place& folder);

// Attaches the files and subfolders that belong to the model in `folder`, and lists whatever else was not read.
void add_other_files(const Place& folder, Archive& archive);

// For the first of the plain cuts "x.part1of3" or "x-split-a", all of them. Otherwise just `file`.
std::vector<Place> find_cuts(const Place& file);

// The usual files that a server which lists no folders has, but refuses to serve.
std::vector<std::string> withheld_names_in(const Place& folder);

}  // namespace ferry
