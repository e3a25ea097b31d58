// The small sidecars that place a TIFF on the ground. Each function changes `metadata` only if it finds its file.
#pragma once

#include "base/fail.h"
#include "formats/tiff/sidecars/sidecars.h"

namespace ferry::tiff {

// The transform or the control points of MapInfo's .tab, with its coordinate system, or else a world file's transform.
void read_placing_file(const Sidecars& sidecars, const Leniency& leniency, Metadata& metadata);

// The code of a coordinate system, from Esri's metadata.
void read_esri_metadata(const Sidecars& sidecars, Metadata& metadata);

// Whether there is a .tab, and it is a raster's and not a table of vectors.
bool has_raster_tab(const Sidecars& sidecars);

}  // namespace ferry::tiff
