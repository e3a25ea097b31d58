#pragma once

#include "targets/editor.h"

namespace ferry::safetensors {

extern const Editor kEditor;

}  // namespace ferry::safetensors
