// The last stage of a conversion: it fills the planned files of all members in one run of the engine, and commits them.
// Each function records the files' sizes in the reports, and with the option `report` the tensors' errors too.
#pragma once

#include <span>

#include "convert/conversion.h"

namespace ferry {

// No file appears until all are written, and an exception leaves every destination as it was.
void write_files(std::span<Conversion> conversions);

// The conversion must have one file.
void write_to(Conversion& conversion, Sink& sink);

// Writes nothing, and without the option `report` does nothing at all.
void measure_only(std::span<Conversion> conversions);

}  // namespace ferry
