// A function that only Python's calibration calls. This header is not installed, and may change.
#pragma once

#include "tensorferry/archive.h"

namespace ferry {

// Returns the lazy tensors and the keys of the GGUF that a model's folder converts to, without the tokenizer. It does
// not ask whether llama.cpp runs that GGUF exactly, since a conversion does. Throws UnsupportedError if the source is
// no language model's folder, or holds an adapter.
Archive gguf_view(const Archive& folder);

}  // namespace ferry
