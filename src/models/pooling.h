// Pooling is how an embedding model combines its tokens' vectors into one. A folder describes it in the modules of
// sentence-transformers, and a GGUF in <architecture>.pooling_type.
#pragma once

#include <span>
#include <vector>

#include "base/fail.h"
#include "io/config_file.h"

namespace ferry::models {

struct Pooling {
  enum class Mode : uint8_t { kNone, kMean, kFirstToken, kLastToken, kRank };  // The values are llama.cpp's.

  Mode mode = Mode::kNone;
  bool normalizes = false;  // Whether the pooled vector is scaled to length 1.
};

inline constexpr const char* kPoolingKey = "pooling_type";

// Calls `inexact` for a module or a pooling mode that llama.cpp lacks.
Pooling pooling_from_folder(std::span<const Attachment> files, const Limits& limits, const Leniency& leniency);
std::vector<Attachment> pooling_to_folder(const Pooling& pooling, uint32_t hidden_size);

// `prefix` is the architecture's name and a dot, such as "llama.".
Pooling pooling_from_gguf(const Metadata& metadata, const std::string& prefix, const Leniency& leniency);
void pooling_to_gguf(const Pooling& pooling, const std::string& prefix, Metadata& metadata);

}  // namespace ferry::models
