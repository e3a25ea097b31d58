// What a conversion writes: which tensors, under which names, in which encodings, with which metadata.
#pragma once

#include "plan/format.h"

namespace ferry {

struct Selection {
  std::vector<OutputTensor> tensors;
  Metadata metadata;
  std::vector<Attachment> attachments = {};
};

// For a whole file, a floating dtype casts floating and quantized tensors, and a complex one casts complex tensors.
// Any other is a std::invalid_argument.
void check_whole_file_dtype(DType dtype);
bool whole_file_dtype_applies(DType dtype, Encoding stored);

Selection select(const Archive& source, const Format& format, const ConvertOptions& options, bool to_folder);

}  // namespace ferry
