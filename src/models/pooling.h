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
  bool normalizes = false;  // Whether the model's last step scales its vector to length 1.

  bool gives_vector() const { return mode != Mode::kNone && mode != Mode::kRank; }
};

// A Dense module of sentence-transformers: a linear layer that follows the pooling.
struct Dense {
  Tensor weight;  // [out_features, in_features]
  std::optional<Tensor> bias = {};
  bool has_tanh = false;

  uint64_t out_features() const { return weight.shape()[0]; }
  uint64_t in_features() const { return weight.shape()[1]; }
};

inline constexpr const char* kPoolingKey = "pooling_type";

// `prefix` is the architecture's name and a dot, such as "llama.".
Pooling pooling_from_gguf(const Metadata& metadata, const std::string& prefix, const Leniency& leniency);
void pooling_to_gguf(const Pooling& pooling, const std::string& prefix, Metadata& metadata);

}  // namespace ferry::models
