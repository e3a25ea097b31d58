// Tells Core ML's files and folders from others, without reading their programs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/place.h"
#include "tensorferry/open.h"

namespace ferry::coreml {

// Whether `head` starts a program as a protobuf (model.mlmodel), or in either form, of which the other is text.
bool starts_protobuf(std::string_view head);
bool starts_program(std::string_view head);

// Returns the path of the program inside an .mlpackage, or nothing if the folder is not one.
std::optional<std::string> find_package_program(const Place& root, const Limits& limits);

// Whether the folder is an .mlmodelc, or one stage of a compiled pipeline.
bool is_compiled(const Place& folder);
// This also takes a pipeline that has nothing but its stages.
bool is_compiled_model(const Place& root);

}  // namespace ferry::coreml
