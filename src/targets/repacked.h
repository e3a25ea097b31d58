#pragma once

#include "encodings/ggml.h"
#include "targets/target.h"

namespace ferry {

// Whether a translation has moved the tensor's codes from a checkpoint into the output's own blocks, as it does for the
// experts of gpt-oss. The model was released in that type, so neither a mix nor --dtype changes it.
inline bool is_repacked(const Tensor& tensor, const TypeRequest& request) {
  return request.is_translated && tensor.encoding() == kMXFP4;
}

}  // namespace ferry
