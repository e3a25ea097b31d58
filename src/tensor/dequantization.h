// Dequantization: a tensor whose values are computed from quantized codes and from tables of scales and zero points, as
// in `scale * (code - zero_point)`. Quantized checkpoints, Core ML and PyTorch's quantized tensors all use it.
//
// Nothing here validates its arguments, so the callers must check the shapes and the dtypes.
#pragma once

#include <string>
#include <vector>

#include "kernels/dequantize.h"
#include "tensor/data.h"

namespace ferry {

enum class BitOrder : uint8_t {
  kStream,           // Codes fill each byte from its lowest bit, and may straddle bytes and words.
  kHighNibbleFirst,  // Each byte holds two 4-bit codes, of which the first is in the high half.
  kPaddedWords,      // Each 32-bit word holds as many whole codes as fit, and its other bits are unused.
};

struct Codes {
  // Set `bits` to this if the codes are not packed. Each element of `stored`, of any real dtype, is then one code.
  static constexpr uint32_t kUnpacked = 0;

  // Has the shape of the result, except for the last axis. The bytes of each row hold that row's codes, perhaps
  // followed by padding.
  TensorDataPtr stored;
  uint32_t bits = 8;
  BitOrder order = BitOrder::kStream;
  // The type of 8-bit codes. Narrower codes are unsigned, and leave this as u8.
  DType type = DType::kU8;
  // If set, each code is an index into this lookup table of 16 or 256 values.
  TensorDataPtr table = nullptr;
};

// Combines each value with one entry of a table, such as its block's scale.
struct Step {
  Operation operation;
  TensorDataPtr table;  // Has the rank of the result, and any real dtype.
  // The shape of the block of values that share an entry. Blocks at the far edges may be cut short.
  Shape block;
  // The precision of the step. With f32 or f64, the value and the entry are converted to that type and combined in it.
  // With f16, they are combined in f32 and the result is rounded to f16. If any step is f64, the codes must be
  // kUnpacked, and every step must subtract or multiply in f32 or f64.
  DType precision = DType::kF32;
};

struct Dequantization {
  Shape shape;
  Codes codes;
  std::vector<Step> steps = {};  // They are applied in this order.
  // GPTQ's `g_idx`. If set, it gives each column's index along the last axis of the tables, and overrides the width of
  // the blocks. Opening the tensor throws FormatError if an index is out of range.
  TensorDataPtr group_index = nullptr;
  std::string group_index_name = {};      // The start of the message for an index that is out of range.
  bool group_index_may_be_unset = false;  // If true, a `group_index` that is -1 throughout is ignored.
};

// Returns the lazy f32 result. Reading a box of it reads only the codes and the table entries that the box needs.
TensorDataPtr dequantized_view(Dequantization how);

// Treats each element of `elements` as one code, and picks the fastest way to widen it to f32.
Codes unpacked_codes(TensorDataPtr elements);

// Returns a step that spreads `table` evenly over a result of `shape`. Each dimension of `table` must divide the same
// dimension of `shape`.
Step broadcast_step(Operation operation, TensorDataPtr table, const Shape& shape, DType precision = DType::kF32);

// Returns the f32 matrix in which column i of `matrix` is multiplied or divided by `factors[i]`.
TensorDataPtr column_scaled_view(const TensorDataPtr& matrix, Operation operation, const TensorDataPtr& factors);

}  // namespace ferry
