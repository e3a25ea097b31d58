// Ollama's own converter wrote its Gemma 3 files with other keys than llama.cpp's, left out settings that its engine
// had built in, and put the vision tower in the same file.
#pragma once

#include "tensorferry/archive.h"
#include "tensorferry/open.h"

namespace ferry::models {

// Returns the text model of such a file as llama.cpp's converter would have written it, and any other file unchanged.
Archive without_ollama_dialect(Archive source, const WarningHandler& on_warning);

}  // namespace ferry::models
