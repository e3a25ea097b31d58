// Arithmetic on shapes and on boxes, which are rectangular regions of a tensor, and the cutting of a box into pieces.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tensorferry/tensor.h"

namespace ferry {

inline constexpr size_t kMaxRank = 64;

// Does not check for overflow, so the shape must have passed `checked_nbytes`.
uint64_t element_count(const Shape& shape);

// Returns the stored size of a tensor. Returns nothing if the rank is over kMaxRank, if the elements do not fill whole
// blocks, or if the nonzero dimensions multiply to 2^58 or more. Below that, no size in any encoding overflows.
std::optional<uint64_t> checked_nbytes(const Shape& shape, Encoding encoding);

bool rows_hold_whole_blocks(const Shape& shape, Encoding encoding);
// Whether the rows hold whole blocks, or else the encoding lets its blocks run across rows.
bool can_hold_shape(Encoding encoding, const Shape& shape);

// Returns the size of the third axis from the end, or 1 if there is no such axis. In the stacked weights of a mixture
// of experts, that is the number of experts.
inline uint64_t matrix_count(const Shape& shape) { return shape.size() < 3 ? 1 : shape[shape.size() - 3]; }

Box whole_box(const Shape& shape);

// Returns the position of an element in row-major order.
uint64_t flat_index(const Shape& shape, const Shape& index);

// Returns the shape of the largest piece that has at most `max_values` elements and is contiguous in row-major order.
Shape row_major_piece(const Shape& shape, uint64_t max_values);

// Whether a box of shape `part` is contiguous in a row-major array of shape `whole`.
bool is_one_run(const Shape& whole, const Shape& part);

// Cuts a box into pieces of one shape, except for smaller ones at its far edges, and numbers them in row-major order.
class PieceGrid {
 public:
  // The first piece along the last axis is `shortfall` elements shorter than the others.
  PieceGrid(Box box, Shape piece, uint64_t shortfall = 0);

  const Box& box() const { return box_; }
  // The count is at least 1, because an empty box is one empty piece.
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

// Calls `visit(first, count)`, in order, for each run of `box` that is contiguous in a row-major array of `shape`.
// `first` is the index of the run's first element in that array.
template <class Visit>
void for_each_run(const Shape& shape, const Box& box, Visit visit) {
  if (element_count(box.shape) == 0) return;
  Shape strides(shape.size());
  uint64_t first = 0;
  uint64_t run = 1;
  size_t outer = shape.size();  // One run spans the axes from this one on.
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

// Halves `box` along its first axis that is longer than 1, and calls `visit(half, bytes)` for each half. `out` is the
// buffer for the whole box, and `bytes` is the half's share of it.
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
