// The refusal of a job whose types need entries that its importance matrix lacks.
#pragma once

#include <span>

#include "targets/target.h"

namespace ferry::gguf {

// `lacking` are the tensors that need an entry and have none. Unless it is empty, throws an Error that counts and names
// them, with the cure. A dry run that encodes nothing gets a warning instead, since it can still give types and sizes.
void refuse_missing_importance(std::span<const OutputTensor> lacking, const TypeRequest& request);

}  // namespace ferry::gguf
