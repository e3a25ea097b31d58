#include "schemes/mxfp4_stacks.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "encodings/folded.h"
#include "encodings/ggml.h"
#include "kernels/mxfp4.h"
#include "schemes/e2m1.h"
#include "tensor/runs.h"
#include "tensor/transposed.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

constexpr uint64_t kBlocksAtOnce = 8192;  // Few enough to stay in the second-level cache.

struct StackParts {
  Tensor codes;   // [experts, out, in / 32, 16]
  Tensor scales;  // [experts, out, in / 32]
};

// The scale 255 is the only code that the two formats read differently.
void check_for_nan_scales(const std::byte* scales, size_t count, const ReadContext& context) {
  if (context.on_doubt && std::memchr(scales, 255, count) != nullptr)
    context.on_doubt("a block has the scale 255, which is NaN in MXFP4 and 2^128 in ggml; the file may be damaged");
}

// A view that changes a folded tensor's values may keep its Folded description, but it always has a reader of its own.
// So a tensor that opens as this reader has exactly the values of `parts`.
struct DecodedStackReader final : TensorReader {
  DecodedStackReader(const StackParts& its_parts, std::unique_ptr<TensorReader> its_values)
      : parts(its_parts), values(std::move(its_values)) {}

  void read(const Box& box, std::span<std::byte> out) override { values->read(box, out); }
  void verify(const Poll& poll) override { values->verify(poll); }

  const StackParts& parts;
  std::unique_ptr<TensorReader> values;
};

// Takes the rows `first`, `first + step` and so on, counting through all matrices of a stack.
struct RowChoice {
  uint64_t first = 0;
  uint64_t step = 1;
};

// Reads ggml's blocks, as one flat run, from a checkpoint's parts.
class PackingReader final : public TensorReader {
 public:
  PackingReader(const StackParts& parts, RowChoice rows, const ReadContext& context)
      : codes_(parts.codes, context),
        scales_(parts.scales, context),
        row_blocks_(parts.scales.shape().back()),
        rows_(rows),
        context_(context) {}

  void read(const Box& box, std::span<std::byte> out) override {
    const uint64_t first = box.start[0] / kMxfp4Values;
    const uint64_t count = box.shape[0] / kMxfp4Values;
    for (uint64_t done = 0, size = 0; done < count; done += size) {
      size = std::min(kBlocksAtOnce / rows_.step, count - done);
      // A very long row is read alone, since the gap after it would take as much memory.
      if (row_blocks_ > kBlocksAtOnce) size = std::min(size, left_in_row(first + done));
      read_blocks(first + done, size, &out[done * kMxfp4BlockBytes]);
    }
  }

  void verify(const Poll& poll) override {
    codes_.verify(poll);
    scales_.verify(poll);
  }

 private:
  uint64_t left_in_row(uint64_t block) const { return row_blocks_ - block % row_blocks_; }
  uint64_t stored_index(uint64_t block) const {
    return (rows_.first + block / row_blocks_ * rows_.step) * row_blocks_ + block % row_blocks_;
  }

  // The rows that are skipped are read too, since that costs less than a system call for each row.
  void read_blocks(uint64_t first, uint64_t count, std::byte* out) const {
    const uint64_t start = stored_index(first);
    const uint64_t stored = stored_index(first + count - 1) + 1 - start;
    const Scratch codes(stored * kMxfp4CodeBytes);
    const Scratch scales(stored);
    codes_.read_elements(start * kMxfp4CodeBytes, stored * kMxfp4CodeBytes, codes.bytes().data());
    scales_.read_elements(start, stored, scales.bytes().data());
    for (uint64_t done = 0, size = 0; done < count; done += size) {
      const uint64_t at = stored_index(first + done) - start;
      size = std::min(left_in_row(first + done), count - done);
      check_for_nan_scales(&scales.bytes()[at], size, context_);
      pack_mxfp4_blocks(&codes.bytes()[at * kMxfp4CodeBytes], &scales.bytes()[at], size, out + done * kMxfp4BlockBytes);
    }
  }

  RunReader codes_;
  RunReader scales_;
  uint64_t row_blocks_;
  RowChoice rows_;
  ReadContext context_;
};

// Makes a tensor from a reader of flat runs, which takes its bytes from `sources`.
TensorDataPtr from_flat_reader(Shape shape, Encoding encoding, OpenReader open, std::vector<Tensor> sources) {
  const Shape flat = {element_count(shape)};
  const auto list_reads = [sources = std::move(sources), flat](const Box& box, ReadList& reads) {
    if (box.shape != flat) return;
    for (const Tensor& source : sources) list_all_reads(*source.data(), reads);
  };
  return reshape_view(computed_data(flat, encoding, std::move(open), list_reads), std::move(shape));
}

TensorDataPtr packed_rows(const StackParts& parts, RowChoice rows) {
  const Shape& stored = parts.scales.shape();
  const auto open = [=](const ReadContext& context) { return std::make_unique<PackingReader>(parts, rows, context); };
  return from_flat_reader({stored[0], stored[1] / rows.step, stored[2] * kMxfp4Values}, kMXFP4, open,
                          {parts.codes, parts.scales});
}

class PackedStack final : public TensorData {
 public:
  PackedStack(StackParts parts, TensorDataPtr all_rows)
      : TensorData(all_rows->shape(), kMXFP4), parts_(std::move(parts)), all_rows_(std::move(all_rows)) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override { return all_rows_->open(context); }
  void list_reads(const Box& box, ReadList& reads) const override { all_rows_->list_reads(box, reads); }
  TensorDataPtr simplified() const override { return all_rows_->simplified(); }

  TensorDataPtr sliced(const std::vector<Range>& ranges) const override {
    const auto is_whole = [&](size_t axis) { return ranges[axis].count == shape()[axis] && ranges[axis].step == 1; };
    const bool alternates = ranges[1].step == 2 && 2 * ranges[1].count == shape()[1];
    return alternates && is_whole(0) && is_whole(2) ? packed_rows(parts_, {ranges[1].start, 2}) : nullptr;
  }

 private:
  StackParts parts_;
  TensorDataPtr all_rows_;
};

// Reads one of a checkpoint's two parts, as one flat run, from ggml's blocks.
class UnpackingReader final : public TensorReader {
 public:
  UnpackingReader(const Tensor& blocks, bool gives_codes, const ReadContext& context)
      : blocks_(blocks, context, {.keeps_blocks = true}), gives_codes_(gives_codes), context_(context) {}

  void read(const Box& box, std::span<std::byte> out) override {
    const uint64_t width = gives_codes_ ? kMxfp4CodeBytes : 1;
    for (uint64_t done = 0, size = 0; done < out.size(); done += size) {
      const uint64_t first = (box.start[0] + done) / width;
      const uint64_t skipped = (box.start[0] + done) % width;
      const uint64_t count = std::min(kBlocksAtOnce, ceil_div(skipped + out.size() - done, width));
      const Scratch blocks(count * kMxfp4BlockBytes);
      const Scratch codes(count * kMxfp4CodeBytes);
      const Scratch scales(count);
      blocks_.read_elements(first * kMxfp4Values, count * kMxfp4Values, blocks.bytes().data());
      unpack_mxfp4_blocks(blocks.bytes().data(), count, codes.bytes().data(), scales.bytes().data());
      if (!gives_codes_) check_for_nan_scales(scales.bytes().data(), count, context_);
      size = std::min(count * width - skipped, out.size() - done);
      std::copy_n(&(gives_codes_ ? codes : scales).bytes()[skipped], size, &out[done]);
    }
  }

  void verify(const Poll& poll) override { blocks_.verify(poll); }

 private:
  RunReader blocks_;
  bool gives_codes_;
  ReadContext context_;
};

TensorDataPtr unpacked_part(const Tensor& stack, bool gives_codes) {
  Shape shape = stack.shape();
  shape.back() /= kMxfp4Values;
  if (gives_codes) shape.push_back(kMxfp4CodeBytes);
  const auto open = [=](const ReadContext& context) {
    return std::make_unique<UnpackingReader>(stack, gives_codes, context);
  };
  return from_flat_reader(std::move(shape), DType::kU8, open, {stack});
}

}  // namespace

Decoded decoded_stack(const Tensor& codes, const Tensor& scales) {
  const Shape& stored = scales.shape();
  const TensorDataPtr rows = reshape_view(codes.data(), {stored[0], stored[1], stored[2] * kMxfp4CodeBytes});
  Dequantization how = e2m1_codes(transposed_nibbles_view(rows, kLowestFirst));
  how.shape.back() = stored[1];
  const TensorDataPtr factors = reinterpreted(transposed_view(scales.data()), DType::kF8E8M0);
  how.steps = {{Operation::kMultiply, factors, {1, kMxfp4Values, 1}}};
  const TensorDataPtr values = dequantized_view(std::move(how));
  const auto open = [values, parts = StackParts{codes, scales}](const ReadContext& context) {
    return std::make_unique<DecodedStackReader>(parts, values->open(context));
  };
  const auto list_reads = [values](const Box& box, ReadList& reads) { values->list_reads(box, reads); };
  return {kMxfp4Hf,
          computed_data(values->shape(), DType::kF32, open, list_reads),
          {4, kMxfp4Values, "4-bit, groups of 32"}};
}

std::optional<Tensor> repacked_for_ggml(const Tensor& stack) {
  if (stack.encoding() != kMxfp4Hf) return std::nullopt;
  const std::unique_ptr<TensorReader> reader = stack.data()->open({});
  const auto* decoded = dynamic_cast<const DecodedStackReader*>(reader.get());
  if (decoded == nullptr) return std::nullopt;
  return Tensor(stack.name(), std::make_shared<PackedStack>(decoded->parts, packed_rows(decoded->parts, {})));
}

std::optional<Tensor> repacked_from_ggml(const Tensor& stack) {
  if (stack.encoding() != kMXFP4 || stack.scale() != 1) return std::nullopt;
  // A writer gives the parts the name that the tensor has by then, in place of the layer's.
  const Tensor codes("experts_blocks", unpacked_part(stack, true));
  const Tensor scales("experts_scales", unpacked_part(stack, false));
  const Decoded decoded = decoded_stack(codes, scales);
  const auto layer =
      std::make_shared<const StoredLayer>(StoredLayer{"experts", {codes, scales}, decoded.scheme, nullptr});
  return Tensor(stack.name(), folded_view(decoded.values, {decoded.encoding, stack.nbytes(), layer}));
}

}  // namespace ferry::schemes
