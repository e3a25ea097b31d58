// Hugging Face's shard index: JSON whose "weight_map" gives the file of each tensor. It opens as one archive, in the
// format of its shards.
#pragma once

#include "plan/format.h"

namespace ferry::shard_index {

extern const Format kFormat;

}  // namespace ferry::shard_index
