// Turns Core ML's `constexpr_` operations into lazy tensors. The operations are defined in coremltools'
// iOS16/constexpr_ops.py and iOS18/compression.py.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/coreml/blobs.h"

namespace ferry::coreml {

// The literals that a constant is made of. It maps a number that identifies each literal to that literal's size.
using Parts = std::map<size_t, uint64_t>;

// The value of one of the program's constants.
struct Constant {
  // The values, as elements of `type` or of f32. Null if they cannot be computed, for the reason in `unreadable`.
  TensorDataPtr data = {};
  const ElementType* type = nullptr;
  std::optional<StoredNumbers> stored = {};  // Set if the constant is a literal.
  const EncodingSpec* encoding = nullptr;    // Set if the constant is computed.
  Parts parts = {};
  uint32_t steps = 1;  // The number of operations and literals that reading the constant goes through.
  // An operation on sparse data has two outputs: a mask, and the values that the mask keeps. We hold those values in
  // their dense places already, and give both outputs the same key so that a later operation can tell that they match.
  TensorDataPtr sparse_key = {};
  std::optional<Location> kept_by = {};  // The mask of such values, unless each of its bits stands for several values.
  std::string unreadable = {};
};

using Operands = std::map<std::string, Constant, std::less<>>;

// Returns a constant for each output. Throws FormatError, with a message that starts with `what`, or UnsupportedError.
std::vector<Constant> decompress(std::string_view operation, const Operands& operands, const std::string& what);

}  // namespace ferry::coreml
