// Reads TIFF, BigTIFF and GeoTIFF, and writes Cloud-Optimized GeoTIFF (COG).
#pragma once

#include "formats/tiff/parts.h"
#include "plan/format.h"

namespace ferry::tiff {

extern const Format kFormat;

Archive open(const OpenContext& context);
std::vector<OutputFile> plan(PlanRequest request);

// Refuses to write to `path` if sidecars that the write does not remove would override the new file's georeferencing,
// nodata or mask. `layout` must come from `plan`.
void check_destination(const Layout& layout, const std::string& path, const PlanOptions& options);

// Throws std::invalid_argument for options that are wrong whatever the image.
void check_options(const CogOptions& options);

}  // namespace ferry::tiff
