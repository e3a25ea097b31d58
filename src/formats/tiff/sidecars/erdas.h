// Erdas Imagine's .aux file, the binary forerunner of the .aux.xml. GDAL reads it for a TIFF that has no .aux.xml.
#pragma once

#include "base/fail.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "raster/image.h"

namespace ferry::tiff {

// What an .aux says about its TIFF. GDAL lets all of this but the colour table win over the TIFF's own tags.
struct ErdasAux {
  struct Band {
    std::string name;
    std::optional<double> nodata = {};
    bool is_thematic = false;
  };

  std::string file_name;  // For messages.
  std::vector<Band> bands = {};
  // These two are noticed, but not parsed.
  bool has_georeferencing = false;
  bool has_color_table = false;

  // Sets the bands' names, nodata and LAYER_TYPE. Refuses through `inexact` if a part that is not parsed would apply.
  void apply(DType dtype, const Leniency& leniency, Metadata& metadata) const;
};

// Returns the .aux that GDAL would use: it names no other existing image, and has the size and the bands of `grid`.
std::optional<ErdasAux> read_erdas_aux(const Sidecars& sidecars, const raster::Grid& grid);

// `source` may be null.
bool is_erdas_aux(const std::shared_ptr<const Source>& source);

}  // namespace ferry::tiff
