// Flattens a pickle's graph of Python objects into an Archive, in which each tensor is named by its dotted path.
#pragma once

#include "formats/pytorch/rebuild.h"
#include "plan/format.h"

namespace ferry::pytorch {

// Adds the tensors under `root`, which is one of `nodes`, and starts their names with `prefix`. Numbers and
// strings in plain dicts and lists become metadata, and other objects are listed as skipped.
void flatten(const OpenContext& context, const std::deque<pickle::Node>& nodes, const pickle::Node& root,
             const std::string& prefix, const FindStorage& find_storage, Archive& archive);

}  // namespace ferry::pytorch
