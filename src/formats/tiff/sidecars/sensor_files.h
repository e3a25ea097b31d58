// A satellite image's rational polynomial coefficients (RPCs), and the description that comes with them.
#pragma once

#include <map>
#include <string>

#include "base/fail.h"
#include "formats/tiff/sidecars/sidecars.h"

namespace ferry::tiff {

// The files that are looked for on a server.
std::vector<Ending> usual_rpc_files();

// Reads a .RPB, a _RPC.TXT or a .rpc, which win over the TIFF's tag, and the items of an .IMD.
void read_sensor_files(const Sidecars& sidecars, const Leniency& leniency, Metadata& metadata);

// Sets the RPCs from items with GDAL's names in lower case, such as "line_off". False if some are missing.
bool set_rpcs(Metadata& metadata, const std::map<std::string, std::string>& items);

}  // namespace ferry::tiff
