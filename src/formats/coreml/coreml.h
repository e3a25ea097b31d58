// The weights of Core ML's ML programs: .mlpackage and .mlmodelc. They are only read.
#pragma once

#include <string>
#include <vector>

#include "formats/coreml/blobs.h"
#include "io/place.h"
#include "plan/format.h"

namespace ferry::coreml {

// A program's own file: model.mlmodel or model.mil.
extern const Format kFormat;

// The paths of the programs inside a folder. None if it is not a Core ML model.
std::vector<std::string> find_programs(const Place& root, const Limits& limits);

// A compiled pipeline has several, each in a folder of its own. `open_program` also refuses what is not one.
Archive open_programs(const Place& folder, const std::vector<std::string>& programs, const OpenFile& open_file,
                      const OpenFile& open_program, const OpenOptions& options);

[[noreturn]] void fail_as_missing(const std::string& path);

}  // namespace ferry::coreml
