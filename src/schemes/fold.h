// Reads quantized checkpoints. These store each weight as several tensors, its "parts", such as codes and scales. A
// "scheme" is the code for one library's layout. "Folding" replaces a layer's parts with one lazy tensor of its values.
#pragma once

#include "schemes/settings.h"
#include "tensorferry/archive.h"

namespace ferry::schemes {

// Folds every quantized layer of the archive. Each folded tensor takes the place of its first part in the list. A layer
// that is damaged, or in a layout that we do not decode, becomes a tensor that throws when it is read. The error's
// message starts with `where`.
void fold(Archive& archive, const OpenBeside& open, std::string_view where, const OpenOptions& options);

// Whether the tensor called `name` holds bitsandbytes' 4-bit codes, whatever its dtype says.
bool holds_packed_codes(const TensorList& parts, const std::string& name);

}  // namespace ferry::schemes
