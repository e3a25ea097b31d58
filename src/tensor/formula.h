// Tensors whose values are computed from several stored parts: codes, scales, palettes and masks. Any box is computed
// from just the boxes of the parts that it needs. The callers check the shapes.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/scratch.h"
#include "tensor/data.h"

namespace ferry {

// Immutable and thread-safe.
class Formula {
 public:
  Formula(Shape shape, DType dtype) : shape_(std::move(shape)), dtype_(dtype) {}
  virtual ~Formula() = default;

  const Shape& shape() const { return shape_; }
  // What the values are rounded to. f32 holds each exactly.
  DType dtype() const { return dtype_; }

  // The box is not empty.
  virtual void evaluate(const Box& box, float* out) const = 0;

 private:
  Shape shape_;
  DType dtype_;
};

using FormulaPtr = std::shared_ptr<const Formula>;

// A box of a formula's values. Use it as a local variable only.
class Evaluated {
 public:
  Evaluated(const Formula& formula, const Box& box) : scratch_(element_count(box.shape) * sizeof(float)) {
    formula.evaluate(box, data());
  }

  float* data() const { return reinterpret_cast<float*>(scratch_.bytes().data()); }

 private:
  Scratch scratch_;
};

// Row-major numbers. Integers of under 8 bits are packed from the lowest bit, and their rows are not padded.
struct StoredNumbers {
  Location location;
  DType dtype;
  uint32_t bits;
};

FormulaPtr stored_formula(Shape shape, StoredNumbers numbers);

// The values of a formula of at most one axis, under another shape.
FormulaPtr reshaped_formula(FormulaPtr flat, Shape shape);

// Where the one-bit `mask` is set, the next of `values`, which has one axis; elsewhere 0. If their numbers differ,
// evaluating it throws FormatError, starting with `what`.
FormulaPtr sparse_formula(Shape shape, Location mask, FormulaPtr values, std::string what);

// Each of the following has tables with the rank of its first operand, and dimensions that divide that one's. An entry
// serves a block of neighbouring values.

// scale * (codes - offset), with each step rounded as NumPy would for those dtypes. `offset` may be null.
FormulaPtr scaled_formula(FormulaPtr codes, FormulaPtr scale, FormulaPtr offset);

// `palettes` has two more axes: a power of two of entries, and the values in each. Those values follow each other along
// `vector_axis` of the result, which is so many times as long.
FormulaPtr palette_formula(FormulaPtr indexes, FormulaPtr palettes, size_t vector_axis);

// 0 where the mask is.
FormulaPtr masked_formula(FormulaPtr values, FormulaPtr mask);

// With `folded`, the elements are f32. Without, they are of the formula's dtype.
TensorDataPtr formula_data(FormulaPtr formula, std::optional<Folded> folded = {});

}  // namespace ferry
