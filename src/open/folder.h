// Finds the weights and the other files of a model's folder. File names matter only here: a name picks the file, and
// the file's bytes then tell its format.
#pragma once

#include <string>
#include <vector>

#include "io/config_file.h"
#include "io/place.h"

namespace ferry {

// A glob for the "-00001-of-00004" in a shard's name.
inline constexpr std::string_view kShardNumbers = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]";

// transformers loads the file that a config names under this key, whatever else the folder holds.
inline constexpr std::string_view kWeightsKey = "transformers_weights";

// The folder of a pipeline of diffusers has this file, and a subfolder for each of its models.
inline constexpr std::string_view kPipelineFile = "model_index.json";
inline constexpr std::string_view kTransformerFolder = "transformer";

struct ModelFolder {
  ModelFolder(Place folder, const Limits& limits_to_keep);

  Place place;
  Limits limits;
  OpenSource open_config;  // Opens config.json. All readers of the result share one parse of it.
};

// Returns a function that opens the file, even after the working directory has changed.
OpenSource opener_of(const Place& file);

// Returns the names in a folder. For a folder that cannot be listed, returns those of a model's usual files that exist.
std::vector<std::string> names_in(const Place& folder);

// Parses and returns the config if its text mentions kWeightsKey. Any other config is not parsed, since most jobs only
// copy it.
std::optional<Json> config_that_names_weights(const Source& config, const Limits& limits);

// Returns the file to open for a folder. Throws if the folder has no weights, or several sets that might be meant. For
// a pipeline's folder that has no single set of its own, returns the weights of its transformer.
Place find_weights(const ModelFolder& model);

// If `weights` is the first of the slices of a model-parallel run, "consolidated.00.pth" and so on, returns them all.
// Otherwise returns just that file. Throws if there is a gap in their numbers.
std::vector<Place> find_slices(const ModelFolder& model, const Place& weights);

// Attaches the files and subfolders that belong to the folder's model, and lists all others as unread.
void add_other_files(const ModelFolder& folder, Archive& archive);

// A large file may be uploaded in pieces that only need joining, named "x.part1of3" or "x-split-a". For the first such
// piece, returns all of them. For any other file, returns just that file.
std::vector<Place> find_file_pieces(const Place& file);

// Returns the usual files that a server without folder listings has, but refuses to serve.
std::vector<std::string> withheld_names_in(const Place& folder);

}  // namespace ferry
