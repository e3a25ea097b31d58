// What a conversion writes: which tensors, under which names, in which encodings, with which metadata.
#pragma once

#include "plan/format.h"

namespace ferry {

struct Selection {
  std::vector<OutputTensor> tensors;
  Metadata metadata;
};

// Throws std::invalid_argument for options that are wrong whatever the source holds.
void check_options(const Format& format, const ConvertOptions& options);

Selection select(const Archive& source, const Format& format, const ConvertOptions& options);

}  // namespace ferry
