#pragma once

#include "tensorferry/convert.h"

namespace ferry {

// The options that every stage of a conversion takes. Each stage's own options derive from these.
struct StageOptions {
  Limits limits = {};
  WarningHandler on_warning = {};
  bool allow_inexact = false;
};

// The options that decide how tensors are laid out in files. They mean what they mean in ConvertOptions.
struct PlanOptions : StageOptions {
  uint64_t max_shard_size = 0;
  bool keep_split = false;
  bool compress = false;
  CogOptions cog = {};
};

}  // namespace ferry
