// To read a box, we load the part of each step's table that the box needs, and the box's packed codes. Each row is then
// decoded 4,096 values at a time: the codes are unpacked to a byte each, widened to f32, and put through every step by
// the SIMD kernels of kernels/dequantize.h, all while they stay in the first-level cache.
//
// Each row has a fixed cost, so short rows, such as a convolution's, are first joined into longer ones. Steps in f64,
// which only PyTorch's own quantized tensors need, take a scalar loop instead of the kernels.
#include "tensor/dequantization.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/scratch.h"
#include "encodings/spec.h"
#include "kernels/bit_fields.h"
#include "kernels/minifloat.h"
#include "tensor/runs.h"
#include "tensor/views.h"

namespace ferry {
namespace {

constexpr uint64_t kMostValues = 256 << 10;  // A box with more values is read in halves, to bound the scratch memory.
constexpr uint64_t kStretch = 4096;          // The number of values that go through all the steps together.

// The smallest run of stored elements that holds a whole number of codes.
struct PackingUnit {
  uint64_t elements;
  uint64_t codes;
  uint64_t nbytes;
};

PackingUnit unit_of(const Codes& codes) {
  const Encoding stored = codes.stored->encoding();
  if (codes.bits == Codes::kUnpacked) return {1, 1, stored.block_bytes()};
  if (codes.order == BitOrder::kPaddedWords) return {1, 32 / codes.bits, 4};
  const uint64_t block_bits = uint64_t{8} * stored.block_bytes();
  const uint64_t blocks = block_bits % codes.bits == 0 ? 1 : codes.bits;
  return {blocks * stored.block_values(), blocks * block_bits / codes.bits, blocks * stored.block_bytes()};
}

// Returns the box of the stored elements that hold the codes for a box of the result.
Box codes_box(const Codes& codes, Box box) {
  const PackingUnit unit = unit_of(codes);
  const uint64_t end = ceil_div(box.start.back() + box.shape.back(), unit.codes) * unit.elements;
  box.start.back() = box.start.back() / unit.codes * unit.elements;
  box.shape.back() = std::min(end, codes.stored->shape().back()) - box.start.back();
  return box;
}

// Returns the box of a step's table that a box of the result needs. Under a group index, any column may be needed.
Box table_box(const Step& step, Box box, bool all_columns) {
  for (size_t axis = 0; axis < box.shape.size(); ++axis) {
    const uint64_t end = ceil_div(box.start[axis] + box.shape[axis], step.block[axis]);
    box.start[axis] /= step.block[axis];
    box.shape[axis] = end - box.start[axis];
  }
  if (all_columns) {
    box.start.back() = 0;
    box.shape.back() = step.table->shape().back();
  }
  return box;
}

// Whether the steps are just `(code - zero_point) * scale` in f32, which one kernel does in a single pass.
bool shifts_and_scales(const Dequantization& how) {
  const std::vector<Step>& steps = how.steps;
  return how.codes.type == DType::kU8 && !how.codes.table && steps.size() == 2 &&
         steps[0].operation == Operation::kSubtract && steps[1].operation == Operation::kMultiply &&
         steps[0].precision == DType::kF32 && steps[1].precision == DType::kF32 && steps[0].block == steps[1].block &&
         steps[0].table->shape() == steps[1].table->shape();
}

// Advances `index` to the start of the next row of `box`, in row-major order.
void next_row(const Box& box, Shape& index) {
  for (size_t axis = index.size() - 1; axis-- > 0 && ++index[axis] == box.start[axis] + box.shape[axis];)
    index[axis] = box.start[axis];
}

class DequantizedReader final : public TensorReader {
 public:
  DequantizedReader(const Dequantization& how, const ReadContext& context)
      : how_(how), unit_(unit_of(how.codes)), shifts_and_scales_(shifts_and_scales(how)) {
    const Box within = context.within.value_or(whole_box(how.shape));
    if (how.codes.table) table_ = Tensor("", how.codes.table).to_vector<float>();
    if (table_.size() == 16) nibble_table_.emplace(table_.data());
    if (how.group_index) read_group_index();
    codes_ = how.codes.stored->open(context.for_part(codes_box(how.codes, within)));
    for (const Step& step : how.steps)
      tables_.push_back(step.table->open(context.for_part(table_box(step, within, !groups_.empty()))));
  }

  void read(const Box& box, std::span<std::byte> out) override {
    const uint64_t count = element_count(box.shape);
    if (count == 0) return;
    std::vector<Entries> entries;
    uint64_t all_entries = 0;
    for (const Step& step : how_.steps) {
      entries.push_back({table_box(step, box, !groups_.empty()), all_entries});
      all_entries += element_count(entries.back().box.shape);
    }
    if (count > kMostValues || (all_entries > 2 * kMostValues && count > box.shape.back()))
      return for_each_half(box, out, [&](const Box& half, std::span<std::byte> part) { read(half, part); });
    auto* values = reinterpret_cast<float*>(out.data());
    if (std::ranges::count(how_.steps, DType::kF64, &Step::precision) != 0) return decode_in_f64(box, entries, values);

    const Scratch operands(all_entries * sizeof(float));
    auto* tables = reinterpret_cast<float*>(operands.bytes().data());
    for (size_t i = 0; i < entries.size(); ++i)
      read_floats(*tables_[i], how_.steps[i].table->encoding(), entries[i].box, tables + entries[i].offset);

    // Codes that are stored one to an element (kUnpacked) are widened straight into the output, where the steps then
    // work in place.
    const Box stored = codes_box(how_.codes, box);
    const Encoding encoding = how_.codes.stored->encoding();
    const uint64_t rows = count / box.shape.back();
    const uint64_t row_bytes = is_unpacked() ? 0 : encoding.nbytes(stored.shape.back());
    const Scratch packed(rows * row_bytes + kUnpackingSlack);
    is_unpacked() ? read_floats(*codes_, encoding, stored, values)
                  : codes_->read(stored, packed.bytes().first(rows * row_bytes));

    Shape index = box.start;
    for (uint64_t row = 0; row < rows; ++row, next_row(box, index), values += box.shape.back()) {
      for (size_t i = 0; i < entries.size(); ++i)
        entries[i].row = tables + entries[i].offset + entries[i].start_of_row(how_.steps[i].block, index);
      decode_row(&packed.bytes()[row * row_bytes], entries, box.start.back(), box.shape.back(), values);
    }
  }

  void verify(const Poll& poll) override {
    codes_->verify(poll);
    for (const std::unique_ptr<TensorReader>& table : tables_) table->verify(poll);
  }

 private:
  // The part of a step's table that the box being read needs.
  struct Entries {
    Box box;
    uint64_t offset;             // Where the part starts in the buffer that holds the parts of all the tables.
    const float* row = nullptr;  // The entries for the row that is being decoded.

    // Returns where, within this part, the entries start for the row of the result at `index`.
    uint64_t start_of_row(const Shape& block, const Shape& index) const {
      uint64_t rows_before = 0;
      for (size_t axis = 0; axis + 1 < index.size(); ++axis)
        rows_before = rows_before * box.shape[axis] + index[axis] / block[axis] - box.start[axis];
      return rows_before * box.shape.back();
    }
  };

  bool is_unpacked() const { return how_.codes.bits == Codes::kUnpacked; }

  // Reads and checks the group index. If each column i is simply in group i / (the block's width), `groups_` stays
  // empty, so that the faster kernels run.
  void read_group_index() {
    const Step& step = how_.steps.back();
    const uint64_t count = std::min<uint64_t>(step.table->shape().back(), INT32_MAX);
    const std::vector<int64_t> groups = Tensor("", how_.group_index).to_vector<int64_t>();
    if (how_.group_index_may_be_unset && std::ranges::count(groups, -1) == std::ssize(groups)) return;
    bool in_order = true;
    for (size_t i = 0; i < groups.size(); ++i) {
      if (static_cast<uint64_t>(groups[i]) >= count) {
        fail<FormatError>("{} puts column {} in group {}, but there are {}; the file is damaged", how_.group_index_name,
                          i, groups[i], count_of(count, "group"));
      }
      in_order = in_order && static_cast<uint64_t>(groups[i]) == i / step.block.back();
    }
    if (!in_order) groups_.assign(groups.begin(), groups.end());
  }

  Operands operands_from(uint64_t column, const Step& step, const Entries& entries) const {
    if (entries.box.shape.back() == 1) return {entries.row, kStretch};
    if (!groups_.empty()) return {.values = entries.row, .indexes = &groups_[column]};
    const uint64_t group = step.block.back();
    return {entries.row + (column / group - entries.box.start.back()), group, column % group};
  }

  // Decodes `count` values from `column` on. `packed` points to the packing unit that holds that column's code.
  void decode_row(const std::byte* packed, std::span<const Entries> entries, uint64_t column, uint64_t count,
                  float* out) const {
    const uint64_t stretch = kStretch / unit_.codes * unit_.codes;
    for (uint64_t skipped = column % unit_.codes; count > 0; skipped = 0) {
      const uint64_t size = std::min(stretch - skipped, count);
      alignas(64) uint8_t room[kStretch + kUnpackingSlack];
      is_unpacked() ? apply_steps(entries, column, size, out)
                    : decode_stretch(unpack(packed, skipped + size, room) + skipped, entries, column, size, out);
      column += size;
      count -= size;
      out += size;
      if (count > 0 && !is_unpacked()) packed += stretch / unit_.codes * unit_.nbytes;
    }
  }

  const uint8_t* unpack(const std::byte* packed, uint64_t count, uint8_t* room) const {
    const Codes& codes = how_.codes;
    if (codes.bits == 8) return reinterpret_cast<const uint8_t*>(packed);
    switch (codes.order) {
      case BitOrder::kStream: unpack_bit_fields(packed, count, codes.bits, room); break;
      case BitOrder::kHighNibbleFirst: unpack_high_nibbles_first(packed, count, room); break;
      case BitOrder::kPaddedWords: unpack_padded_words(packed, count, codes.bits, room); break;
    }
    return room;
  }

  void decode_stretch(const uint8_t* codes, std::span<const Entries> entries, uint64_t column, uint64_t count,
                      float* out) const {
    const auto operands = [&](size_t step) { return operands_from(column, how_.steps[step], entries[step]); };
    if (shifts_and_scales_)
      return shift_and_scale(codes, count, operands(0).values, operands(1), entries[1].box.shape.back(), out);
    to_floats(codes, count, out);
    apply_steps(entries, column, count, out);
  }

  void to_floats(const uint8_t* codes, uint64_t count, float* out) const {
    const DType type = how_.codes.type;
    if (nibble_table_) return look_up(codes, count, *nibble_table_, out);
    if (!table_.empty()) {
      std::transform(codes, codes + count, out, [&](uint8_t code) { return table_[code]; });
    } else if (type == DType::kU8 || type == DType::kI8) {
      integers_to_floats(codes, count, type == DType::kI8 ? 0x80 : 0, out);
    } else {
      Encoding(type).spec().decode(reinterpret_cast<const std::byte*>(codes), count, out);
    }
  }

  void apply_steps(std::span<const Entries> entries, uint64_t column, uint64_t count, float* values) const {
    for (size_t i = 0; i < entries.size(); ++i) {
      const Step& step = how_.steps[i];
      apply(step.operation, operands_from(column, step, entries[i]), values, count);
      if (step.precision != DType::kF16) continue;
      alignas(64) std::byte halves[2 * kStretch];
      narrow(kHalf, values, count, halves);
      widen(kHalf, halves, count, values);
    }
  }

  void decode_in_f64(const Box& box, std::span<const Entries> entries, float* out) const {
    const uint64_t count = element_count(box.shape);
    const Scratch wide(count * sizeof(double));
    read_as(*codes_, how_.codes.stored->encoding(), box, DType::kF64, wide.bytes().data());
    auto* values = reinterpret_cast<double*>(wide.bytes().data());
    for (size_t i = 0; i < entries.size(); ++i) {
      const Step& step = how_.steps[i];
      const auto combine = [&](auto a, auto b) { return step.operation == Operation::kSubtract ? a - b : a * b; };
      const Scratch table(element_count(entries[i].box.shape) * sizeof(double));
      read_as(*tables_[i], step.table->encoding(), entries[i].box, DType::kF64, table.bytes().data());
      Shape index = box.start;
      for (double* row = values; row < values + count; row += box.shape.back(), next_row(box, index)) {
        const double* entry =
            reinterpret_cast<const double*>(table.bytes().data()) + entries[i].start_of_row(step.block, index);
        for (uint64_t column = 0, phase = box.start.back() % step.block.back(); column < box.shape.back(); ++column) {
          row[column] = step.precision == DType::kF64
                            ? combine(row[column], *entry)
                            : double{combine(static_cast<float>(row[column]), static_cast<float>(*entry))};
          if (++phase < step.block.back()) continue;
          phase = 0;
          ++entry;
        }
      }
    }
    std::transform(values, values + count, out, [](double value) { return static_cast<float>(value); });
  }

  const Dequantization& how_;
  PackingUnit unit_;
  bool shifts_and_scales_;
  std::vector<float> table_;
  std::optional<NibbleTable> nibble_table_;
  std::vector<int32_t> groups_;
  std::unique_ptr<TensorReader> codes_;
  std::vector<std::unique_ptr<TensorReader>> tables_;
};

// The tables are listed before the codes, so that they are fetched first: decoding needs them from the first code on.
void list_part_reads(const Dequantization& how, const Box& box, ReadList& reads) {
  for (const TensorDataPtr& part : {how.codes.table, how.group_index}) {
    if (part) list_all_reads(*part, reads);
  }
  for (const Step& step : how.steps) step.table->list_reads(table_box(step, box, how.group_index != nullptr), reads);
  how.codes.stored->list_reads(codes_box(how.codes, box), reads);
}

// Whether the rows are short, and the last two axes can become one. In the joined rows, each entry of each table must
// still serve one run of neighbouring values, and those runs must be of equal length.
bool should_join_rows(const Dequantization& how) {
  constexpr uint64_t kLongRow = 1024;
  const Shape& shape = how.shape;
  if (shape.size() < 2 || shape.back() >= kLongRow || element_count(shape) == 0) return false;
  if (how.group_index || how.codes.stored->shape() != shape || unit_of(how.codes).codes != 1) return false;
  const size_t rows = shape.size() - 2;
  return std::ranges::all_of(how.steps, [&](const Step& step) {
    const Shape& table = step.table->shape();
    return table.back() == 1 || (table[rows] == shape[rows] && shape.back() % step.block.back() == 0);
  });
}

Shape with_rows_joined(Shape shape) {
  shape[shape.size() - 2] *= shape.back();
  shape.pop_back();
  return shape;
}

void join_rows(Dequantization& how) {
  const size_t rows = how.shape.size() - 2;
  for (Step& step : how.steps) {
    const bool spans_whole_rows = step.table->shape().back() == 1;
    step.block[rows] =
        spans_whole_rows ? std::min(step.block[rows], how.shape[rows]) * how.shape.back() : step.block.back();
    step.block.pop_back();
    step.table = reshape_view(step.table, with_rows_joined(step.table->shape()));
  }
  how.shape = with_rows_joined(how.shape);
  how.codes.stored = reshape_view(how.codes.stored, how.shape);
}

}  // namespace

TensorDataPtr dequantized_view(Dequantization how) {
  Shape shape = how.shape;
  if (shape.empty()) {  // A scalar is decoded as a row of one value.
    how.shape = {1};
    how.codes.stored = flat_view(how.codes.stored);
    for (Step& step : how.steps) step = {step.operation, flat_view(step.table), {1}, step.precision};
  }
  while (should_join_rows(how)) join_rows(how);
  const auto open = [how](const ReadContext& context) { return std::make_unique<DequantizedReader>(how, context); };
  return reshape_view(computed_data(how.shape, DType::kF32, open, std::bind_front(list_part_reads, how)),
                      std::move(shape));
}

Codes unpacked_codes(TensorDataPtr elements) {
  const DType type = elements->encoding().dtype();
  if (type == DType::kU8 || type == DType::kI8) return {.stored = std::move(elements), .type = type};
  return {std::move(elements), Codes::kUnpacked};
}

Step broadcast_step(Operation operation, TensorDataPtr table, const Shape& shape, DType precision) {
  Shape block(shape.size(), 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0) block[axis] = shape[axis] / table->shape()[axis];
  }
  return {operation, std::move(table), std::move(block), precision};
}

TensorDataPtr column_scaled_view(const TensorDataPtr& matrix, Operation operation, const TensorDataPtr& factors) {
  const Shape& shape = matrix->shape();
  return dequantized_view(
      {shape, unpacked_codes(matrix), {broadcast_step(operation, reshape_view(factors, {1, shape[1]}), shape)}});
}

}  // namespace ferry
