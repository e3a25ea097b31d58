// Tensors that are small codes, and tables of scales and offsets: what every quantized checkpoint comes down to.
// Any box is computed from just the boxes of the parts that it needs. The callers check the shapes and the dtypes.
#pragma once

#include <string>
#include <vector>

#include "kernels/dequantize.h"
#include "tensor/data.h"

namespace ferry {

enum class BitOrder : uint8_t {
  kStream,           // From the lowest bit of each byte, across words.
  kHighNibbleFirst,  //
  kPaddedWords,      // As many whole codes as fit in each 32 bits.
};

struct Codes {
  // Of the tensor's shape but for the last axis, whose elements of any dtype hold a row's codes, and perhaps more.
  TensorDataPtr stored;
  uint32_t bits = 8;
  BitOrder order = BitOrder::kStream;
  // u8 for unsigned codes of any width. Otherwise the type of 8-bit codes.
  DType type = DType::kU8;
  // If set, the value of each code instead: 16 of them, or 256.
  TensorDataPtr table = nullptr;
};

// Combines each value with an entry of a table, which has the tensor's rank and any real dtype.
struct Step {
  Operation operation;
  TensorDataPtr table;
  // The values that share an entry. Those at the far edges may be fewer.
  Shape block;
};

struct Coding {
  Shape shape;  // Of at least one axis.
  Codes codes;
  std::vector<Step> steps = {};
  // If set, it gives each column its place along the last axis of the tables, in place of the blocks' last axis. One
  // that is out of range is a FormatError when the tensor is opened.
  TensorDataPtr groups = nullptr;
  std::string groups_label = {};     // What that error starts with.
  bool groups_may_be_unset = false;  // If so, and all are -1, the blocks hold.
};

// Its elements are f32.
TensorDataPtr coded_data(Coding coding);

}  // namespace ferry
