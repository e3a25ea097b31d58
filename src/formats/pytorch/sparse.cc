// Every sparse layout is reduced to a list of "cells". A cell is one contiguous run of values along the dense axes, or
// a single value if there are none, together with its place in the dense tensor. A reader sorts the cells by place. To
// read a box, it fills the box with zeros, and copies in the cells that a binary search finds there.
#include "formats/pytorch/sparse.h"

#include <algorithm>
#include <complex>

#include "base/fail.h"
#include "encodings/transcode.h"
#include "encodings/values.h"

namespace ferry::pytorch {
namespace {

// A cell's position in the dense tensor, and among the stored values. Both are counted in cells.
struct Cell {
  uint64_t place;
  uint64_t stored_at;
};

// The sizes that follow from the shapes of a sparse tensor's index and value arrays.
struct Geometry {
  uint64_t cell_values = 1;
  uint64_t entries = 0;  // The number of entries in each matrix of the batch.
  uint64_t batch = 1;
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t block_rows = 1;
  uint64_t block_columns = 1;
};

bool holds_indices(const Tensor& tensor) {
  return tensor.encoding() == DType::kI64 || tensor.encoding() == DType::kI32;
}

Shape from_axis(const Shape& shape, size_t first) {
  return {shape.begin() + static_cast<ptrdiff_t>(first), shape.end()};
}

std::optional<Geometry> coordinate_geometry(const SparseParts& parts) {
  const Shape& indices = parts.indices.shape();
  if (indices.size() != 2 || indices[0] > parts.shape.size()) return std::nullopt;
  Shape values = from_axis(parts.shape, indices[0]);
  const Geometry geometry{element_count(values), indices[1]};
  values.insert(values.begin(), geometry.entries);
  return values == parts.values.shape() ? std::optional(geometry) : std::nullopt;
}

std::optional<Geometry> compressed_geometry(const SparseParts& parts, const Tensor& starts) {
  const Shape& stored = parts.values.shape();
  Shape values = parts.indices.shape();
  const size_t batch_axes = values.size() - 1;
  if (values.empty() || parts.shape.size() < batch_axes + 2 || stored.size() < batch_axes + (parts.in_blocks ? 3 : 1))
    return std::nullopt;
  Shape batch(values.begin(), values.end() - 1);
  const Shape dense = from_axis(parts.shape, batch_axes + 2);
  Geometry geometry{element_count(dense), values.back(), element_count(batch), parts.shape[batch_axes],
                    parts.shape[batch_axes + 1]};
  if (parts.in_blocks) {
    values.push_back(geometry.block_rows = stored[batch_axes + 1]);
    values.push_back(geometry.block_columns = stored[batch_axes + 2]);
  }
  values.insert(values.end(), dense.begin(), dense.end());
  if (values != stored || !std::equal(batch.begin(), batch.end(), parts.shape.begin()) || geometry.block_rows == 0 ||
      geometry.block_columns == 0 ||
      geometry.rows % geometry.block_rows + geometry.columns % geometry.block_columns != 0)
    return std::nullopt;
  batch.push_back((parts.by_rows ? geometry.rows / geometry.block_rows : geometry.columns / geometry.block_columns) +
                  1);
  return holds_indices(starts) && starts.shape() == batch ? std::optional(geometry) : std::nullopt;
}

// Adds `term` to `sum` as PyTorch does in that type: floats round, integers wrap, and bools are combined with OR.
void add_value(Encoding type, std::byte* sum, const std::byte* term) {
  if (type == DType::kBool) {
    *sum |= *term;
  } else if (is_floating(type) || is_complex(type)) {
    const DType wide = widest_dtype(type);
    std::complex<double> both[2] = {};
    alignas(double) std::byte aligned[sizeof both[0]];
    for (size_t i = 0; i < 2; ++i) {
      std::copy_n(i == 0 ? sum : term, type.block_bytes(), aligned);
      transcode(type, aligned, 1, wide, reinterpret_cast<std::byte*>(&both[i]));
    }
    both[0] += both[1];
    transcode(wide, reinterpret_cast<const std::byte*>(&both[0]), 1, type, aligned);
    std::copy_n(aligned, type.block_bytes(), sum);
  } else {
    unsigned carry = 0;
    for (size_t i = 0; i < type.block_bytes(); ++i, carry >>= 8)
      sum[i] = static_cast<std::byte>(carry += static_cast<unsigned>(sum[i]) + static_cast<unsigned>(term[i]));
  }
}

class SparseReader final : public TensorReader {
 public:
  SparseReader(const SparseParts& parts, const Geometry& geometry, const std::string& where)
      : parts_(parts), geometry_(geometry), where_(where), values_(parts.values.nbytes()) {
    if (values_.empty()) return;
    parts.values.read(parts.values.encoding(), values_);
    cells_ = parts.starts ? compressed_cells(*parts.starts) : coordinate_cells();
    std::ranges::stable_sort(cells_, {}, &Cell::place);
  }

  // The entries of a tensor that is not coalesced may share a place, and are then summed in their order.
  void read(const Box& box, std::span<std::byte> out) override {
    std::ranges::fill(out, std::byte{0});
    if (cells_.empty()) return;
    const uint64_t size = geometry_.cell_values;
    const Encoding type = parts_.values.encoding();
    const uint64_t width = type.block_bytes();
    for_each_run(parts_.shape, box, [&](uint64_t first, uint64_t count) {
      auto cell = std::ranges::lower_bound(cells_, first / size, {}, &Cell::place);
      for (; cell != cells_.end() && cell->place * size < first + count; ++cell) {
        const uint64_t start = std::max(first, cell->place * size);
        const uint64_t bytes = (std::min(first + count, (cell->place + 1) * size) - start) * width;
        const std::byte* from = &values_[(cell->stored_at * size + start - cell->place * size) * width];
        std::byte* to = &out[(start - first) * width];
        if (cell == cells_.begin() || std::prev(cell)->place != cell->place) {
          std::copy_n(from, bytes, to);
        } else {
          for (uint64_t at = 0; at < bytes; at += width) add_value(type, to + at, from + at);
        }
      }
      out = out.subspan(count * width);
    });
  }

 private:
  uint64_t checked(int64_t index, uint64_t end) const {
    if (index < 0 || static_cast<uint64_t>(index) >= end)
      fail<FormatError>("{} is sparse, and has the index {} where the limit is {}", where_, index, end);
    return static_cast<uint64_t>(index);
  }

  std::vector<Cell> coordinate_cells() const {
    const std::vector<int64_t> indices = parts_.indices.to_vector<int64_t>();
    std::vector<Cell> cells(geometry_.entries);
    for (uint64_t entry = 0; entry < cells.size(); ++entry) {
      uint64_t place = 0;
      for (uint64_t axis = 0; axis < parts_.indices.shape()[0]; ++axis)
        place = place * parts_.shape[axis] + checked(indices[axis * cells.size() + entry], parts_.shape[axis]);
      cells[entry] = {place, entry};
    }
    return cells;
  }

  std::vector<Cell> compressed_cells(const Tensor& compressed) const {
    const Geometry& g = geometry_;
    const std::vector<int64_t> starts = compressed.to_vector<int64_t>();
    const std::vector<int64_t> indices = parts_.indices.to_vector<int64_t>();
    const uint64_t lines = compressed.shape().back() - 1;
    const uint64_t across = parts_.by_rows ? g.columns / g.block_columns : g.rows / g.block_rows;
    const uint64_t block = g.block_rows * g.block_columns;
    std::vector<Cell> cells;
    for (uint64_t matrix = 0; matrix < g.batch; ++matrix) {
      const int64_t* start = &starts[matrix * (lines + 1)];
      if (start[0] != 0 || static_cast<uint64_t>(start[lines]) != g.entries ||
          !std::is_sorted(start, start + lines + 1))
        fail<FormatError>("{} is sparse, and its compressed indices do not count its {} entries", where_, g.entries);
      for (uint64_t entry = 0, line = 0; entry < g.entries; ++entry) {
        while (static_cast<uint64_t>(start[line + 1]) <= entry) ++line;
        const uint64_t stored = matrix * g.entries + entry;
        const uint64_t other = checked(indices[stored], across);
        const uint64_t top = matrix * g.rows + (parts_.by_rows ? line : other) * g.block_rows;
        const uint64_t left = (parts_.by_rows ? other : line) * g.block_columns;
        for (uint64_t i = 0; i < block; ++i)
          cells.push_back({(top + i / g.block_columns) * g.columns + left + i % g.block_columns, stored * block + i});
      }
    }
    return cells;
  }

  const SparseParts& parts_;
  const Geometry& geometry_;
  const std::string& where_;
  std::vector<std::byte> values_;
  std::vector<Cell> cells_;
};

}  // namespace

TensorDataPtr dense_view(const SparseParts& parts, std::string where) {
  const std::optional<Geometry> geometry =
      parts.starts ? compressed_geometry(parts, *parts.starts) : coordinate_geometry(parts);
  if (!geometry || !holds_indices(parts.indices) || parts.values.encoding().block_values() != 1) return nullptr;
  return computed_data(parts.shape, parts.values.encoding(),
                       [parts, sizes = *geometry, where = std::move(where)](const ReadContext& /*context*/) {
                         return std::make_unique<SparseReader>(parts, sizes, where);
                       });
}

}  // namespace ferry::pytorch
