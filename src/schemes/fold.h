// Quantized checkpoints. A scheme recognises the parts of a layer, and shows them as one lazy tensor.
#pragma once

#include "schemes/settings.h"
#include "tensorferry/archive.h"

namespace ferry::schemes {

// Puts each layer where its first part was. One that is damaged, or of a layout that we do not decode, becomes a tensor
// that says so when it is read. `where` starts that message.
void fold(Archive& archive, const OpenBeside& open, std::string_view where, const OpenOptions& options);

// Whether that tensor's elements are 4-bit codes, whatever its dtype says.
bool holds_packed_codes(const TensorList& parts, const std::string& name);

}  // namespace ferry::schemes
