#pragma once

#include "targets/editor.h"

namespace ferry::gguf {

extern const Editor kEditor;

}  // namespace ferry::gguf
