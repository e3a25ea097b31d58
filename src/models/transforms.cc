#include "models/transforms.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "tensor/rearranged.h"
#include "tensor/transposed.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry::models {
namespace {

void require_fit(bool fits, const Tensor& tensor) {
  if (!fits) {
    fail<FormatError>("the sizes in the config do not fit each other, so tensor {} cannot be rearranged",
                      quote(tensor.name()));
  }
}

// Makes a Transform from functions that take a single tensor. `undo` also gets the shape that `apply` was given.
Transform for_each_tensor(std::function<Tensor(const Tensor&)> apply,
                          std::function<Tensor(const Tensor&, const Shape&)> undo) {
  return {[apply = std::move(apply)](Tensors tensors) {
            for (Tensor& tensor : tensors) tensor = apply(tensor);
            return tensors;
          },
          [undo = std::move(undo)](Tensors tensors, std::span<const Shape> shapes) {
            for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = undo(tensors[i], shapes[i]);
            return tensors;
          }};
}

// The result is f32, since a 16-bit float would lose most digits of a small weight to which 1 is added.
Tensor mapped(const Tensor& tensor, float (*function)(float)) {
  const auto derive = [function, name = tensor.name()](const Box& /*box*/, std::span<const std::byte> in,
                                                       std::span<std::byte> out) {
    for (size_t at = 0; at < out.size(); at += sizeof(float)) {
      const auto value = load<float>(&in[at]);
      const float result = function(value);
      if (std::isfinite(value) && (std::isnan(result) || result == HUGE_VALF))
        fail<Error>("tensor {} has the value {}, which the output's form of it cannot hold", quote(name), value);
      store(&out[at], result);
    }
  };
  return {tensor.name(), derived_view(cast(tensor, DType::kF32).data(), DType::kF32, derive)};
}

Tensors cut_along(const Tensor& tensor, size_t axis, std::span<const uint64_t> lengths) {
  const Shape& shape = tensor.shape();
  require_fit(axis < shape.size() && std::reduce(lengths.begin(), lengths.end()) == shape[axis], tensor);
  std::vector<Range> ranges;
  for (size_t i = 0; i <= axis; ++i) ranges.push_back({0, shape[i]});
  Tensors parts;
  for (const uint64_t length : lengths) {
    ranges[axis].count = length;
    parts.push_back(tensor.slice(ranges));
    ranges[axis].start += length;
  }
  return parts;
}

}  // namespace

Tensor zeros_like(const Tensor& tensor) {
  static constexpr uint64_t kZeros[2] = {};
  return Tensor::from_strided("zeros", tensor.dtype(), tensor.shape(), kZeros,
                              std::vector<int64_t>(tensor.shape().size(), 0));
}

Transform reshape(Shape shape) {
  const auto apply = [shape = std::move(shape)](const Tensor& tensor) {
    require_fit(checked_nbytes(shape, DType::kU8) == tensor.size(), tensor);
    return tensor.reshape(shape);
  };
  return for_each_tensor(apply, [](const Tensor& tensor, const Shape& before) { return tensor.reshape(before); });
}

Transform transpose() {
  return for_each_tensor(transposed, [](const Tensor& tensor, const Shape& /*before*/) { return transposed(tensor); });
}

Transform regroup(size_t axis, uint64_t outer, uint64_t inner, uint64_t run) {
  const auto apply = [=](const Tensor& tensor) {
    const uint64_t group = saturating_mul(saturating_mul(outer, inner), run);
    require_fit(axis < tensor.shape().size() && group != 0 && tensor.shape()[axis] % group == 0, tensor);
    return regrouped(tensor, axis, outer, inner, run);
  };
  return for_each_tensor(
      apply, [=](const Tensor& tensor, const Shape& /*before*/) { return regrouped(tensor, axis, inner, outer, run); });
}

Transform pair_rope_rows(uint64_t head_dim) { return regroup(0, 2, head_dim / 2); }

Transform map_values(float (*forward)(float), float (*inverse)(float)) {
  return for_each_tensor([=](const Tensor& tensor) { return mapped(tensor, forward); },
                         [=](const Tensor& tensor, const Shape& /*before*/) { return mapped(tensor, inverse); });
}

Transform plus_one() {
  return map_values([](float value) { return value + 1; }, [](float value) { return value - 1; });
}

// The functions are computed in f64, so that the rounded result does not depend on the system's math library.
Transform negative_exp() {
  return map_values([](float value) { return static_cast<float>(-std::exp(double{value})); },
                    [](float value) { return static_cast<float>(std::log(-double{value})); });
}

Transform split(size_t axis, std::vector<uint64_t> lengths) {
  return {[axis, lengths = std::move(lengths)](const Tensors& tensors) { return cut_along(tensors[0], axis, lengths); },
          [axis](Tensors parts, std::span<const Shape> /*shapes*/) {
            return Tensors{concatenated(std::move(parts), axis)};
          }};
}

Transform concatenate(size_t axis) {
  return {[axis](Tensors parts) { return Tensors{concatenated(std::move(parts), axis)}; },
          [axis](const Tensors& tensors, std::span<const Shape> shapes) {
            std::vector<uint64_t> lengths;
            for (const Shape& shape : shapes) lengths.push_back(shape[axis]);
            return cut_along(tensors[0], axis, lengths);
          }};
}

Transform stack(uint64_t count) {
  const auto apply = [count](const Tensors& tensors) {
    Tensors stacks;
    for (size_t first = 0; first < tensors.size(); first += count) {
      const std::span parts = std::span(tensors).subspan(first, count);
      Shape shape = parts[0].shape();
      shape.insert(shape.begin(), count);
      stacks.push_back(interleaved(parts[0].name(), {parts.begin(), parts.end()}, parts[0].size(), std::move(shape)));
    }
    return stacks;
  };
  const auto undo = [count](const Tensors& stacks, std::span<const Shape> shapes) {
    Tensors tensors;
    for (size_t i = 0; i < shapes.size(); ++i)
      tensors.push_back(stacks[i / count].slice({{i % count, 1}}).reshape(shapes[i]));
    return tensors;
  };
  return {apply, undo};
}

Transform only(size_t first, size_t count, Transform transform) {
  // Replaces all tensors but the `first` leading ones and the `kept` trailing ones with the result of `change`.
  const auto splice = [first](Tensors tensors, size_t kept, const auto& change) {
    const auto start = tensors.begin() + static_cast<ptrdiff_t>(first);
    const auto end = tensors.end() - static_cast<ptrdiff_t>(kept);
    const Tensors changed = change(Tensors(start, end));
    tensors.insert(tensors.erase(start, end), changed.begin(), changed.end());
    return tensors;
  };
  return {[=, apply = std::move(transform.apply)](const Tensors& tensors) {
            return splice(tensors, tensors.size() - first - count, apply);
          },
          [=, undo = std::move(transform.undo)](const Tensors& tensors, std::span<const Shape> shapes) {
            return splice(tensors, shapes.size() - first - count,
                          [&](Tensors some) { return undo(std::move(some), shapes.subspan(first, count)); });
          }};
}

}  // namespace ferry::models
