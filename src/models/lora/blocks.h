// Finds out how a weight's transforms move its rows and columns, which is all that an adapter's factors need to follow
// them. It works for any family, since it only watches what the transforms do.
#pragma once

#include <optional>

#include "models/weights.h"
#include "tensor/scattered.h"

namespace ferry::lora {

// A tensor's shape as a stack of matrices. A vector is a matrix of one row.
struct StackShape {
  explicit StackShape(const Shape& shape);

  uint64_t count;
  uint64_t rows;
  uint64_t columns;
};

// One matrix of a weight: the index of its tensor among the weight's, and its own index if that tensor is a stack.
struct MatrixIndex {
  size_t tensor;
  uint64_t matrix;

  auto operator<=>(const MatrixIndex&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 is mistaken.
};

// Some rows of a matrix in GGUF, which all come from one matrix of the folder.
struct Block {
  MatrixIndex gguf;
  MatrixIndex folder;
  bool is_transposed;  // Whether those rows are columns in the folder.
  // These lead from the folder's indexes to the rows and the columns in GGUF. An index leads to several rows if GGUF
  // repeats them, and none leads to a row or a column of padding.
  IndexMap rows;
  IndexMap columns;
};

// Returns the blocks that make up the weight's matrices in GGUF. Returns nothing if the transforms do more than move
// whole rows and columns.
std::optional<std::vector<Block>> blocks_of(const models::Weight& weight);

}  // namespace ferry::lora
