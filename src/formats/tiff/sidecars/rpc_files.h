// Reads a satellite image's rational polynomial coefficients (RPCs), and the .IMD description that comes with them.
#pragma once

#include <map>
#include <string>

#include "base/fail.h"
#include "formats/tiff/sidecars/sidecars.h"

namespace ferry::tiff {

// Returns the RPC files that are looked for on a server too.
std::vector<Suffix> usual_rpc_files();

// Reads a .RPB, a _RPC.TXT or a .rpc, which win over the TIFF's tag, and the items of an .IMD.
void read_rpc_files(const Sidecars& sidecars, const Leniency& leniency, Metadata& metadata);

// Sets the RPCs from items that have GDAL's names in lower case, such as "line_off". Returns false if any is missing.
bool set_rpcs(Metadata& metadata, const std::map<std::string, std::string>& items);

}  // namespace ferry::tiff
