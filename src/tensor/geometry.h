// Shapes, boxes, and how a box is cut into pieces.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tensorferry/tensor.h"

namespace ferry {

inline constexpr size_t kMaxRank = 64;

// For a shape that is known to be possible.
uint64_t element_count(const Shape& shape);

// The stored size. Empty if the rank is over kMaxRank, the dimensions other than 0 multiply to 2^58 or more (so that no
// size in any encoding can overflow), or the elements do not fill whole blocks.
std::optional<uint64_t> checked_nbytes(const Shape& shape, Encoding encoding);

bool rows_hold_whole_blocks(const Shape& shape, Encoding encoding);
// The same, unless its blocks run across rows.
bool can_hold_shape(Encoding encoding, const Shape& shape);

// The size of the third axis from the end, which counts the experts. 1 if there is none.
inline uint64_t matrix_count(const Shape& shape) { return shape.size() < 3 ? 1 : shape[shape.size() - 3]; }

Box whole_box(const Shape& shape);

// The place of an element in row-major order.
uint64_t flat_index(const Shape& shape, const Shape& index);

// The largest piece of at most `max_values` elements that is contiguous in row-major order.
Shape row_major_piece(const Shape& shape, uint64_t max_values);

// Whether a box of shape `part` is contiguous in a row-major array of shape `whole`.
bool is_one_run(const Shape& whole, const Shape& part);

// A box cut into equal pieces (less at the far edges), which are numbered in row-major order.
class PieceGrid {
 public:
  // The first piece along the last axis is `shortfall` elements shorter than the others.
  PieceGrid(Box box, Shape piece, uint64_t shortfall = 0);

  const Box& box() const { return box_; }
  // At least 1: an empty box is one empty piece.
  uint64_t count() const { return count_; }
  Box operator[](uint64_t index) const;

 private:
  uint64_t shortfall_along(size_t axis) const { return axis + 1 == piece_.size() ? shortfall_ : 0; }
  uint64_t count_along(size_t axis) const;

  Box box_;
  Shape piece_;
  uint64_t shortfall_;
  uint64_t count_ = 1;
};

// Calls `visit(first, count)` for each stretch of `box` that is contiguous in a row-major array of `shape`, in order.
// `first` is the index of its first element in that array.
template <class Visit>
void for_each_run(const Shape& shape, const Box& box, Visit visit) {
  if (element_count(box.shape) == 0) return;
  Shape strides(shape.size());
  uint64_t first = 0;
  uint64_t run = 1;
  size_t outer = shape.size();  // The axes before this one are stepped through.
  for (uint64_t axis = shape.size(), stride = 1; axis-- > 0; stride *= shape[axis]) {
    strides[axis] = stride;
    first += box.start[axis] * stride;
    if (run == stride && outer == axis + 1) {
      run *= box.shape[axis];
      outer = axis;
    }
  }

  Shape index(outer, 0);
  while (true) {
    visit(first, run);
    size_t axis = outer;
    for (; axis > 0 && ++index[axis - 1] == box.shape[axis - 1]; --axis) {
      first -= (box.shape[axis - 1] - 1) * strides[axis - 1];
      index[axis - 1] = 0;
    }
    if (axis == 0) return;
    first += strides[axis - 1];
  }
}

// Cuts `box`, whose elements fill `out`, in two along its first axis of more than 1, and calls `visit` for each half.
template <class Visit>
void for_each_half(Box box, std::span<std::byte> out, Visit visit) {
  size_t axis = 0;
  while (box.shape[axis] == 1) ++axis;
  const uint64_t size = box.shape[axis];
  box.shape[axis] = size / 2;
  visit(box, out.first(out.size() / size * (size / 2)));
  box.start[axis] += size / 2;
  box.shape[axis] = size - size / 2;
  visit(box, out.subspan(out.size() / size * (size / 2)));
}

}  // namespace ferry
