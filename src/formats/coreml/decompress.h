// The `constexpr_` operations, as formulas. Their definitions are in coremltools' iOS16/constexpr_ops.py and
// iOS18/compression.py.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/coreml/blobs.h"

namespace ferry::coreml {

// The literals that a constant is made of: a number that tells each from any other, and its size.
using Parts = std::map<size_t, uint64_t>;

// What a name of the program stands for.
struct Constant {
  // The values, as elements of `type` or of f32. Null if they cannot be computed, for the reason in `unreadable`.
  TensorDataPtr data = {};
  const ElementType* type = nullptr;
  std::optional<StoredNumbers> stored = {};  // If it is a literal.
  const EncodingSpec* encoding = nullptr;    // If not.
  Parts parts = {};
  uint32_t steps = 1;  // The formulas that evaluating it runs.
  // The operations on sparse data give a mask and the values that it keeps. Here those values are already in place, and
  // both outputs have the same key.
  TensorDataPtr sparse_key = {};
  std::optional<Location> kept_by = {};  // For those values, their mask, unless a bit of it stands for several.
  std::string unreadable = {};
};

using Operands = std::map<std::string, Constant, std::less<>>;

// One for each output. Throws FormatError, starting with `what`, or UnsupportedError.
std::vector<Constant> decompress(std::string_view operation, const Operands& operands, const std::string& what);

}  // namespace ferry::coreml
