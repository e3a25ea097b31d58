// What `open` needs for a native model that is saved in several files, each with a slice of every matrix.
#pragma once

#include <span>
#include <string_view>

#include "io/config_file.h"
#include "tensorferry/archive.h"

namespace ferry::models::native {

inline constexpr std::string_view kParamsFile = "params.json";

// Returns the contents of a params.json, which may be nested under "model".
Config read_params(const Source& file, const Limits& limits);

// Joins the slices of a model-parallel run, given in the order of their ranks, into tensors with the stored names.
// Throws FormatError if a slice is missing, or if the slices do not belong together.
TensorList joined_slices(std::span<const TensorList> slices, const Config& params, std::string_view where);

}  // namespace ferry::models::native
