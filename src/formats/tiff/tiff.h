// Reads TIFF, BigTIFF and GeoTIFF, and writes Cloud-Optimized GeoTIFF (COG).
#pragma once

#include "formats/tiff/parts.h"
#include "plan/format.h"

namespace ferry::tiff {

extern const Format kFormat;

Archive open(const OpenContext& context);
std::vector<OutputFile> plan(PlanRequest request);

// Refuses a destination whose remaining sidecars would override the file. `layout` is one that `plan` made.
void check_destination(const Layout& layout, const std::string& path, const PlanOptions& options);

// Throws std::invalid_argument for options that are wrong whatever the image.
void check_options(const CogOptions& options);

}  // namespace ferry::tiff
