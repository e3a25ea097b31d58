// Reads the weights of Core ML's ML programs, from .mlpackage and .mlmodelc folders. There is no writer.
#pragma once

#include "plan/format.h"

namespace ferry::coreml {

// Opens a model's folder, or the file of its program: model.mlmodel or model.mil.
extern const Format kFormat;

}  // namespace ferry::coreml
