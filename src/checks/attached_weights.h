// A model's folder may have small weights in files of their own, such as the Dense modules of sentence-transformers or
// a classifier's head. `open` only attaches those files, and `diff` has to compare their tensors too.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tensorferry/archive.h"

namespace ferry {

struct AttachedWeights {
  std::string file;
  // The tensors are named after the file, but not after its format: "2_Dense/linear.weight", "value_head/weight".
  std::vector<Tensor> tensors = {};
  // Whether the file is not one of tensors, as a pickled scikit-learn model is not. `tensors` then holds its bytes.
  bool is_bytes = false;
  // Whether a pickle has other entries beside its tensors, such as a threshold.
  bool holds_settings = false;
};

// Opens the files of weights among `files`. Of a file that is there in two formats, only the safetensors is opened, as
// transformers and sentence-transformers do. Throws FormatError if a safetensors file is damaged.
std::vector<AttachedWeights> open_attached_weights(std::span<const Attachment> files);

}  // namespace ferry
