// Ollama's own converter wrote its Gemma 3 files with other keys than llama.cpp's, left out settings that its engine
// had built in, and put the vision tower in the same file.
#pragma once

#include "tensorferry/archive.h"
#include "tensorferry/open.h"

namespace ferry::models {

// If `source` is one of Ollama's Gemma 3 files, returns its text model as llama.cpp's converter would have written it.
// Returns any other file unchanged.
Archive without_ollama_dialect(Archive source, const WarningHandler& on_warning);

}  // namespace ferry::models
