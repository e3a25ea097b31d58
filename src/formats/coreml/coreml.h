// The weights of Core ML's ML programs: .mlpackage and .mlmodelc. They are only read.
#pragma once

#include "plan/format.h"

namespace ferry::coreml {

// A model's folder, or its program's own file: model.mlmodel or model.mil.
extern const Format kFormat;

}  // namespace ferry::coreml
