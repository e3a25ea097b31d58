// Handles the sidecars that already exist where a TIFF is about to be written.
#pragma once

#include <string>
#include <vector>

#include "base/fail.h"
#include "formats/tiff/cog.h"
#include "tensorferry/metadata.h"

namespace ferry::tiff {

// Returns the paths of the files that would wrongly describe a new TIFF at `path`, and that belong to no other file.
std::vector<std::string> stale_sidecars(const std::string& path);

// Refuses through `inexact` if a sidecar that is not stale would change the new TIFF's georeferencing, nodata or mask.
void check_kept_sidecars(const std::string& path, const CogPlan& plan, const Metadata& written,
                         const Leniency& leniency);

}  // namespace ferry::tiff
