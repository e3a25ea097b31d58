// From a graph of Python objects to an Archive, with dotted paths for names.
#pragma once

#include "formats/pytorch/storage.h"
#include "plan/format.h"

namespace ferry::pytorch {

// Adds the tensors under `root`, a node of `pickles`, with their names after `prefix`. Numbers and strings that are in
// plain dicts and lists become metadata, and other objects are listed as skipped.
void flatten(const OpenContext& context, const pickle::Reader& pickles, const pickle::Node& root,
             const std::string& prefix, const FindStorage& find_storage, Archive& archive);

}  // namespace ferry::pytorch
