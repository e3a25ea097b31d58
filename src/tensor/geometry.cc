#include "tensor/geometry.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/arithmetic.h"
#include "encodings/spec.h"

namespace ferry {

uint64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies<>());
}

std::optional<uint64_t> checked_nbytes(const Shape& shape, Encoding encoding) {
  uint64_t product = 1;
  for (const uint64_t dimension : shape) product = saturating_mul(product, std::max<uint64_t>(dimension, 1));
  if (shape.size() > kMaxRank || product >= uint64_t{1} << 58) return std::nullopt;
  if (element_count(shape) % encoding.block_values() != 0 && !spans_rows(encoding)) return std::nullopt;
  return encoding.nbytes(element_count(shape));
}

bool rows_hold_whole_blocks(const Shape& shape, Encoding encoding) {
  return (shape.empty() ? 1 : shape.back()) % encoding.block_values() == 0;
}

bool can_hold_shape(Encoding encoding, const Shape& shape) {
  return spans_rows(encoding) || rows_hold_whole_blocks(shape, encoding);
}

Box whole_box(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }

uint64_t flat_index(const Shape& shape, const Shape& index) {
  uint64_t flat = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + index[axis];
  return flat;
}

Shape row_major_piece(const Shape& shape, uint64_t max_values) {
  Shape piece(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    piece[axis] = std::max<uint64_t>(std::min(shape[axis], max_values), 1);
    max_values /= piece[axis];
  }
  return piece;
}

bool is_one_run(const Shape& whole, const Shape& part) {
  size_t axis = 0;
  while (axis < part.size() && part[axis] == 1) ++axis;
  for (++axis; axis < part.size(); ++axis) {
    if (part[axis] != whole[axis]) return false;
  }
  return true;
}

PieceGrid::PieceGrid(Box box, Shape piece, uint64_t shortfall)
    : box_(std::move(box)), piece_(std::move(piece)), shortfall_(shortfall) {
  for (size_t axis = 0; axis < piece_.size(); ++axis) count_ *= count_along(axis);
  count_ = std::max<uint64_t>(count_, 1);
}

uint64_t PieceGrid::count_along(size_t axis) const {
  return ceil_div(box_.shape[axis] + shortfall_along(axis), piece_[axis]);
}

Box PieceGrid::operator[](uint64_t index) const {
  Box piece = box_;
  if (count_ == 1) return piece;
  for (size_t axis = piece_.size(); axis-- > 0;) {
    const uint64_t along = count_along(axis);
    const uint64_t end = (index % along + 1) * piece_[axis] - shortfall_along(axis);
    const uint64_t start = end - std::min(end, piece_[axis]);
    piece.start[axis] += start;
    piece.shape[axis] = std::min(end, box_.shape[axis]) - start;
    index /= along;
  }
  return piece;
}

}  // namespace ferry
