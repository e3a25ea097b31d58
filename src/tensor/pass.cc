#include "tensor/pass.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/scratch.h"
#include "encodings/transcode.h"
#include "io/spill.h"
#include "tensor/dense.h"

namespace ferry {
namespace {

// The size of a piece in the wider of the two encodings. A tile is larger, so that its runs are worth a system call.
constexpr uint64_t kPieceBytes = 512 << 10;
constexpr uint64_t kTileBytes = 4 << 20;

uint64_t values_in(uint64_t bytes, Encoding a, Encoding b) {
  return std::bit_floor(
      bytes * std::min<uint64_t>(a.block_values() * 64 / a.block_bytes(), b.block_values() * 64 / b.block_bytes()) /
      64);
}

uint64_t common_block(Encoding a, Encoding b) { return std::lcm(a.block_values(), b.block_values()); }

void check_conversion(const Tensor& tensor, Encoding target) {
  if (tensor.encoding() == kUnknownEncoding) tensor.data()->open({});
  if (!can_transcode(tensor.encoding(), target)) {
    fail<UnsupportedError>("tensor {} cannot be converted from {} to {}", quote(tensor.name()),
                           tensor.encoding().name(), target.name());
  }
  if (target != tensor.encoding() && !rows_hold_whole_blocks(tensor.shape(), target)) {
    fail<UnsupportedError>("tensor {} has shape {}, but {} needs rows that are a multiple of {}", quote(tensor.name()),
                           format_shape(tensor.shape()), target.name(), target.block_values());
  }
}

void check_box(const Tensor& tensor, const Box& box, uint64_t block) {
  const Shape& shape = tensor.shape();
  bool inside = box.start.size() == shape.size() && box.shape.size() == shape.size();
  for (size_t i = 0; inside && i < shape.size(); ++i) inside = saturating_add(box.start[i], box.shape[i]) <= shape[i];
  const auto refuse = [&](std::string_view reason) {
    fail<std::invalid_argument>("the box of shape {} at {} {} tensor {}, of shape {}", format_shape(box.shape),
                                format_shape(box.start), reason, quote(tensor.name()), format_shape(shape));
  };
  if (!inside) refuse("does not lie inside");
  if (box.shape != shape &&
      (shape.back() % block != 0 || box.start.back() % block != 0 || box.shape.back() % block != 0)) {
    refuse(fmt::format("does not fall on the {}-value blocks of", block));
  }
}

}  // namespace

Pass::Pass(const Tensor& tensor, Encoding target, Order order)
    : tensor_(tensor), data_(tensor.data()), target_(target) {
  check_conversion(tensor, target);
  cut_whole();
  reorders_ = order == Order::kRowMajor && pieces() > 1 && data_->shape().size() > 1;
  if (reorders_) grid_.emplace(whole_box({tensor.size()}), Shape{values_in(kPieceBytes, data_->encoding(), target_)});
}

Pass::Pass(const Tensor& tensor, Encoding target, const Box& box)
    : tensor_(tensor), data_(tensor.data()), target_(target) {
  check_conversion(tensor, target);
  check_box(tensor, box, common_block(tensor.encoding(), target));
  box.shape == tensor.shape() ? cut_whole() : cut(box);
}

void Pass::cut_whole() {
  if (auto flat = data_->flattened()) data_ = std::move(flat);
  cut(whole_box(data_->shape()));
}

void Pass::cut(const Box& box) {
  const uint64_t bytes = box.shape.size() > 1 ? kTileBytes : kPieceBytes;
  Shape piece = data_->piece_shape(box.shape, values_in(bytes, data_->encoding(), target_));
  if (!piece.empty()) piece.back() = round_up(piece.back(), common_block(data_->encoding(), target_));
  grid_.emplace(box, std::move(piece));
}

void Pass::open(const Poll& poll) {
  if (reorders_) reorder(poll);
  reader_ = data_->open(poll);
}

// Copies the tensor to a temporary file in row-major order, tile by tile, and goes on from there.
void Pass::reorder(const Poll& poll) {
  const auto spill = std::make_shared<Spill>(tensor_.nbytes());
  Pass copy(tensor_, tensor_.encoding(), Order::kAny);
  copy.open(poll);
  for (uint64_t piece = 0; piece < copy.pieces(); ++piece) {
    if (poll) poll();
    copy.run(piece, [&](uint64_t offset, std::span<const std::byte> bytes) { spill->write(offset, bytes); });
  }
  copy.finish();
  data_ = dense_data({tensor_.size()}, tensor_.encoding(), {plain_extent(spill)});
}

void Pass::run(uint64_t piece, const Emit& emit, const std::function<void()>& after_read) {
  Box box = (*grid_)[piece];
  const uint64_t values = element_count(box.shape);
  const Encoding stored = data_->encoding();
  const Scratch input(stored.nbytes(values));
  reader_->read(box, input.bytes());
  if (after_read) after_read();

  const Scratch output(stored == target_ ? 0 : target_.nbytes(values));
  std::span<const std::byte> result = input.bytes();
  if (stored != target_) {
    const Outcome outcome = transcode(stored, input.bytes().data(), values, target_, output.bytes().data());
    throw_if_fault(outcome.fault, tensor_.name(), target_);
    overflows_ += outcome.overflows;
    result = output.bytes();
  }

  for (size_t axis = 0; axis < box.start.size(); ++axis) box.start[axis] -= grid_->box().start[axis];
  for_each_run(grid_->box().shape, box, [&](uint64_t first, uint64_t count) {
    emit(target_.nbytes(first), result.first(target_.nbytes(count)));
    result = result.subspan(target_.nbytes(count));
  });
}

uint64_t Pass::finish() {
  if (grid_->box().shape == data_->shape()) reader_->verify();
  reader_.reset();
  return overflows_;
}

}  // namespace ferry
