// The sidecars that are already there when a TIFF is written: which must go, and whether those that stay do harm.
#pragma once

#include <string>
#include <vector>

#include "base/fail.h"
#include "formats/tiff/cog.h"
#include "tensorferry/metadata.h"

namespace ferry::tiff {

// The paths of the files that would wrongly describe a new TIFF at `path`, and that belong to no other file.
std::vector<std::string> stale_sidecars(const std::string& path);

// Refuses to write a TIFF with that metadata to `path` if a sidecar that is not stale would change its georeferencing.
void check_kept_sidecars(const std::string& path, const CogPlan& plan, const Metadata& written,
                         const Leniency& leniency);

}  // namespace ferry::tiff
