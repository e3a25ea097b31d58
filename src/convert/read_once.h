// The engine reads a tensor once for all the files that have it. These functions make the plans of a set's members
// share the inputs that each would otherwise open or read for itself.
#pragma once

#include <span>

#include "convert/stages.h"

namespace ferry {

// Makes each attachment give one Source to all who have it open at the same time.
void share_attachments(Archive& source);

// The encoder of a layer such as NF4 reads its source itself. If that source is remote or compressed, and
// another plan reads it too, this makes them both read a temporary copy.
void share_sources_of_layers(std::span<Plan> plans);

}  // namespace ferry
