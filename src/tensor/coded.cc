#include "tensor/coded.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/scratch.h"
#include "encodings/transcode.h"
#include "kernels/bit_fields.h"
#include "tensor/runs.h"

namespace ferry {
namespace {

constexpr uint64_t kMostValues = 256 << 10;  // Whose parts are read at once.
constexpr uint64_t kStretch = 4096;          // Values that go through all steps at once, in the first-level cache.

// The fewest stored elements that hold a whole number of codes, and those codes.
struct Unit {
  uint64_t elements;
  uint64_t codes;
  uint64_t nbytes;
};

Unit unit_of(const Codes& codes) {
  const Encoding stored = codes.stored->encoding();
  if (codes.order == BitOrder::kPaddedWords) return {1, 32 / codes.bits, 4};
  const uint64_t block_bits = uint64_t{8} * stored.block_bytes();
  const uint64_t blocks = block_bits % codes.bits == 0 ? 1 : codes.bits;
  return {blocks * stored.block_values(), blocks * block_bits / codes.bits, blocks * stored.block_bytes()};
}

// Where the codes lie for columns of the tensor, and likewise a table's entries.
Box codes_box(const Codes& codes, Box box) {
  const Unit unit = unit_of(codes);
  const uint64_t end = ceil_div(box.start.back() + box.shape.back(), unit.codes) * unit.elements;
  box.start.back() = box.start.back() / unit.codes * unit.elements;
  box.shape.back() = std::min(end, codes.stored->shape().back()) - box.start.back();
  return box;
}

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

bool shifts_and_scales(const Coding& coding) {
  const std::vector<Step>& steps = coding.steps;
  return coding.codes.type == DType::kU8 && !coding.codes.table && steps.size() == 2 &&
         steps[0].operation == Operation::kSubtract && steps[1].operation == Operation::kMultiply &&
         steps[0].block == steps[1].block && steps[0].table->shape() == steps[1].table->shape();
}

template <class T>
std::vector<T> read_whole(const TensorDataPtr& data) {
  return Tensor("", data).to_vector<T>();
}

class CodedReader final : public TensorReader {
 public:
  CodedReader(const Coding& coding, const ReadContext& context)
      : coding_(coding), unit_(unit_of(coding.codes)), shifts_and_scales_(shifts_and_scales(coding)) {
    const Box within = context.within.value_or(whole_box(coding.shape));
    if (coding.codes.table) table_ = read_whole<float>(coding.codes.table);
    if (table_.size() == 16) nibble_table_.emplace(table_.data());
    if (coding.groups) read_groups();
    codes_ = coding.codes.stored->open(context.for_part(codes_box(coding.codes, within)));
    for (const Step& step : coding.steps)
      tables_.push_back(step.table->open(context.for_part(table_box(step, within, !groups_.empty()))));
  }

  void read(const Box& box, std::span<std::byte> out) override {
    const uint64_t count = element_count(box.shape);
    if (count == 0) return;
    std::vector<Entries> entries;
    uint64_t all_entries = 0;
    for (const Step& step : coding_.steps) {
      entries.push_back({table_box(step, box, !groups_.empty()), all_entries});
      all_entries += element_count(entries.back().box.shape);
    }
    if (count > kMostValues || (all_entries > 2 * kMostValues && count > box.shape.back()))
      return for_each_half(box, out, [&](const Box& half, std::span<std::byte> part) { read(half, part); });

    const Scratch operands(all_entries * sizeof(float));
    auto* tables = reinterpret_cast<float*>(operands.bytes().data());
    for (size_t i = 0; i < entries.size(); ++i)
      read_floats(*tables_[i], coding_.steps[i].table->encoding(), entries[i].box, tables + entries[i].offset);

    const Box stored = codes_box(coding_.codes, box);
    const uint64_t rows = count / box.shape.back();
    const uint64_t row_bytes = coding_.codes.stored->encoding().nbytes(stored.shape.back());
    const Scratch packed(rows * row_bytes + kUnpackingSlack);
    codes_->read(stored, packed.bytes().first(rows * row_bytes));

    Shape index = box.start;
    auto* values = reinterpret_cast<float*>(out.data());
    for (uint64_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < entries.size(); ++i) entries[i].seek(tables, coding_.steps[i].block, index);
      decode_row(&packed.bytes()[row * row_bytes], entries, box.start.back(), box.shape.back(), values);
      values += box.shape.back();
      for (size_t axis = index.size() - 1; axis-- > 0 && ++index[axis] == box.start[axis] + box.shape[axis];)
        index[axis] = box.start[axis];
    }
  }

  void verify(const Poll& poll) override {
    codes_->verify(poll);
    for (const std::unique_ptr<TensorReader>& table : tables_) table->verify(poll);
  }

 private:
  // The part of a step's table that a box needs.
  struct Entries {
    Box box;
    uint64_t offset;
    const float* row = nullptr;

    void seek(const float* tables, const Shape& block, const Shape& index) {
      uint64_t rows_before = 0;
      for (size_t axis = 0; axis + 1 < index.size(); ++axis)
        rows_before = rows_before * box.shape[axis] + index[axis] / block[axis] - box.start[axis];
      row = tables + offset + rows_before * box.shape.back();
    }
  };

  // Leaves `groups_` empty if they are just what the blocks say.
  void read_groups() {
    const Step& step = coding_.steps.back();
    const uint64_t count = std::min<uint64_t>(step.table->shape().back(), INT32_MAX);
    const std::vector<int64_t> groups = read_whole<int64_t>(coding_.groups);
    if (coding_.groups_may_be_unset && std::ranges::count(groups, -1) == std::ssize(groups)) return;
    bool in_order = true;
    for (size_t i = 0; i < groups.size(); ++i) {
      if (static_cast<uint64_t>(groups[i]) >= count) {
        fail<FormatError>("{} puts column {} in group {}, but there are {}; the file is damaged", coding_.groups_label,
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

  // `packed` starts with the unit that holds `column`.
  void decode_row(const std::byte* packed, std::span<const Entries> entries, uint64_t column, uint64_t count,
                  float* out) const {
    const uint64_t stretch = kStretch / unit_.codes * unit_.codes;
    for (uint64_t skipped = column % unit_.codes; count > 0; skipped = 0) {
      const uint64_t size = std::min(stretch - skipped, count);
      alignas(64) uint8_t room[kStretch + kUnpackingSlack];
      decode_stretch(unpack(packed, skipped + size, room) + skipped, entries, column, size, out);
      column += size;
      count -= size;
      out += size;
      if (count > 0) packed += stretch / unit_.codes * unit_.nbytes;
    }
  }

  const uint8_t* unpack(const std::byte* packed, uint64_t count, uint8_t* room) const {
    const Codes& how = coding_.codes;
    if (how.bits == 8) return reinterpret_cast<const uint8_t*>(packed);
    switch (how.order) {
      case BitOrder::kStream: unpack_bit_fields(packed, count, how.bits, room); break;
      case BitOrder::kHighNibbleFirst: unpack_high_nibbles_first(packed, count, room); break;
      case BitOrder::kPaddedWords: unpack_padded_words(packed, count, how.bits, room); break;
    }
    return room;
  }

  void decode_stretch(const uint8_t* codes, std::span<const Entries> entries, uint64_t column, uint64_t count,
                      float* out) const {
    const auto operands = [&](size_t step) { return operands_from(column, coding_.steps[step], entries[step]); };
    if (shifts_and_scales_)
      return shift_and_scale(codes, count, operands(0).values, operands(1), entries[1].box.shape.back(), out);
    to_floats(codes, count, out);
    for (size_t step = 0; step < entries.size(); ++step)
      apply(coding_.steps[step].operation, operands(step), out, count);
  }

  void to_floats(const uint8_t* codes, uint64_t count, float* out) const {
    const Codes& how = coding_.codes;
    if (nibble_table_) return look_up(codes, count, *nibble_table_, out);
    if (!table_.empty()) {
      std::transform(codes, codes + count, out, [&](uint8_t code) { return table_[code]; });
    } else if (how.type == DType::kU8 || how.type == DType::kI8) {
      integers_to_floats(codes, count, how.type == DType::kI8 ? 0x80 : 0, out);
    } else {
      Encoding(how.type).spec().decode(reinterpret_cast<const std::byte*>(codes), count, out);
    }
  }

  const Coding& coding_;
  Unit unit_;
  bool shifts_and_scales_;
  std::vector<float> table_;
  std::optional<NibbleTable> nibble_table_;
  std::vector<int32_t> groups_;
  std::unique_ptr<TensorReader> codes_;
  std::vector<std::unique_ptr<TensorReader>> tables_;
};

class CodedData final : public TensorData {
 public:
  explicit CodedData(Coding coding) : TensorData(coding.shape, DType::kF32), coding_(std::move(coding)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    return std::make_unique<CodedReader>(coding_, context);
  }

  // The small parts are read alongside the codes, so they go first.
  void list_reads(const Box& box, ReadList& reads) const override {
    for (const TensorDataPtr& part : {coding_.codes.table, coding_.groups}) {
      if (part) list_all_reads(*part, reads);
    }
    for (const Step& step : coding_.steps)
      step.table->list_reads(table_box(step, box, coding_.groups != nullptr), reads);
    coding_.codes.stored->list_reads(codes_box(coding_.codes, box), reads);
  }

 private:
  Coding coding_;
};

}  // namespace

TensorDataPtr coded_data(Coding coding) { return std::make_shared<CodedData>(std::move(coding)); }

}  // namespace ferry
