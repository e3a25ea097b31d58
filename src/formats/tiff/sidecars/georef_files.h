// Reads the small sidecars that georeference a TIFF. Each reader changes `metadata` only if it finds its file.
#pragma once

#include "base/fail.h"
#include "formats/tiff/sidecars/sidecars.h"

namespace ferry::tiff {

// Reads the transform or control points, and the CRS, of MapInfo's .tab. Without a .tab, reads a world file's
// transform.
void read_georef_file(const Sidecars& sidecars, const Leniency& leniency, Metadata& metadata);

// Reads the code of the CRS from Esri's metadata file, "scene.xml".
void read_esri_metadata(const Sidecars& sidecars, Metadata& metadata);

// Whether a .tab exists and describes a raster. MapInfo uses the same extension for vector tables.
bool has_raster_tab(const Sidecars& sidecars);

}  // namespace ferry::tiff
