// A pass first chooses the view to read: the stored elements, a flat form of them if that is cheaper, or the decoded
// values if the tensor has a scale. It then lays a grid of pieces over that view. The storage chooses the shape of the
// pieces, so they may be tiles. If the output needs row-major order and the pieces are tiles, `open` first copies the
// tensor into that order.
//
// `run` reads one piece, shows it to the observer, converts it, and writes each contiguous run of it to the output. It
// avoids a copy where it can, by reading from the source's own memory and by converting straight into the caller's.
#include "tensor/pass.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/scratch.h"
#include "encodings/transcode.h"
#include "tensor/runs.h"
#include "tensor/views.h"

namespace ferry {
namespace {

// The size of a piece, measured in whichever of the source and target encodings takes more bytes. A piece with several
// axes is a tile, and is larger so that each of its contiguous runs is still worth a system call.
constexpr uint64_t kPieceBytes = 512 << 10;
constexpr uint64_t kTileBytes = 4 << 20;

uint64_t values_in(uint64_t bytes, Encoding a, Encoding b) {
  return std::bit_floor(
      bytes * std::min<uint64_t>(a.block_values() * 64 / a.block_bytes(), b.block_values() * 64 / b.block_bytes()) /
      64);
}

uint64_t common_block(Encoding a, Encoding b) { return std::lcm(a.block_values(), b.block_values()); }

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

const std::byte* aligned_view(const TensorReader& reader, const Box& box) {
  const std::byte* bytes = reader.view(box);
  return reinterpret_cast<uintptr_t>(bytes) % alignof(double) == 0 ? bytes : nullptr;
}

// Returns the data that a pass reads: the stored elements, or the decoded values if they must be multiplied by a scale.
TensorDataPtr values_of(const Tensor& tensor, Encoding target) {
  check_conversion(tensor, target);
  return tensor.scale() == 1 || target == tensor.encoding() ? tensor.data() : decoded_view(tensor.data());
}

}  // namespace

void check_conversion(const Tensor& tensor, Encoding target) {
  if (tensor.encoding() == kUnknownEncoding) tensor.data()->open({});
  if (!can_transcode(tensor.encoding(), target)) {
    fail<UnsupportedError>("tensor {} cannot be converted from {} to {}", quote(tensor.name()),
                           tensor.encoding().name(), target.name());
  }
  if (target != tensor.encoding() && !can_hold_shape(target, tensor.shape())) {
    fail<UnsupportedError>("tensor {} has shape {}, but {} needs rows that are a multiple of {}", quote(tensor.name()),
                           format_shape(tensor.shape()), target.name(), target.block_values());
  }
}

void check_decodable(const Tensor& tensor) { check_conversion(tensor, widest_dtype(tensor.encoding())); }

Pass::Pass(const Tensor& tensor, Encoding target, Order order, PassOptions options)
    : tensor_(tensor), data_(values_of(tensor, target)), target_(target), options_(std::move(options)) {
  // An importance matrix needs pieces of whole rows, which blocks that run across rows cannot give.
  if (options_.importance && spans_rows(data_->encoding())) data_ = decoded_view(data_);
  cut_whole();
  if (tensor.size() == 0) options_.importance = nullptr;
  if (order == Order::kRowMajor || observes_in_order() || options_.importance || spans_rows(target_)) put_in_order();
  if (options_.importance) {
    Shape piece = (*grid_)[0].shape;
    piece.back() = round_up(piece.back(), tensor.shape().back());
    grid_ = PieceGrid(grid_->box(), piece);
  }
}

Pass::Pass(const Tensor& tensor, Encoding target, const Box& box)
    : tensor_(tensor), data_(values_of(tensor, target)), target_(target) {
  const bool whole = box.shape == tensor.shape();
  if (!whole && spans_rows(data_->encoding()) && target != tensor.encoding()) data_ = decoded_view(data_);
  check_box(tensor, box, common_block(data_->encoding(), target));
  whole ? cut_whole() : cut(box);
  if (whole && spans_rows(target_)) put_in_order();
}

void Pass::put_in_order() {
  reorders_ = pieces() > 1 && !is_one_run(grid_->box().shape, (*grid_)[0].shape);
  if (!reorders_ && !spans_rows(target_)) return;
  if (!reorders_) data_ = flat_view(data_);
  grid_.emplace(whole_box({tensor_.size()}), Shape{values_in(kPieceBytes, data_->encoding(), target_)});
}

void Pass::cut_whole() {
  const TensorDataPtr simpler = simplest(data_);
  if (simpler->shape().size() == 1 || can_hold_shape(target_, simpler->shape())) data_ = simpler;
  cut(whole_box(data_->shape()));
}

void Pass::cut(const Box& box) {
  const uint64_t bytes = box.shape.size() > 1 ? kTileBytes : kPieceBytes;
  Shape piece = data_->piece_shape(box.shape, values_in(bytes, data_->encoding(), target_));
  if (!piece.empty()) piece.back() = round_up(piece.back(), common_block(data_->encoding(), target_));
  grid_.emplace(box, std::move(piece));
}

void Pass::align_to(uint64_t offset) {
  if (grid_->box().shape.size() != 1 || pieces() == 1 || options_.importance || data_->fixed_pieces()) return;
  const Shape piece = (*grid_)[0].shape;
  const uint64_t block = common_block(data_->encoding(), target_);
  const uint64_t past = offset % target_.nbytes(piece[0]);
  if (past % target_.nbytes(block) == 0) grid_ = PieceGrid(grid_->box(), piece, past / target_.nbytes(block) * block);
}

void Pass::open(const Poll& poll) {
  if (reorders_) data_ = row_major_copy(Tensor(tensor_.name(), data_), poll);
  const bool scales = options_.may_scale && quantizes() && target_.spec().largest != 0;
  ReadList remote;
  if (scales) list_all_reads(*data_, remote);
  const bool shares_reader = !remote.empty() && !sequential();
  if (scales && !shares_reader) choose_scale(*data_->open({poll}), poll);
  const auto on_doubt = [this](std::string_view doubt) {
    const std::lock_guard lock(doubt_mutex_);
    doubt_ = std::max(doubt_, doubt);  // The greatest text wins, so the order of the pieces does not matter.
  };
  reader_ = data_->open({.poll = poll, .within = grid_->box(), .on_doubt = on_doubt, .twice = shares_reader});
  if (shares_reader) choose_scale(*reader_, poll);
  if (options_.observer) options_.observer->start(poll);
}

// Sets `scale_` from the tensor's largest magnitude. Finding that costs an extra read of the whole tensor.
void Pass::choose_scale(TensorReader& reader, const Poll& poll) {
  const Encoding stored = data_->encoding();
  float peak = 0;
  for (uint64_t piece = 0; piece < pieces(); ++piece) {
    if (poll) poll();
    const Box box = (*grid_)[piece];
    const uint64_t count = element_count(box.shape);
    const std::byte* in = aligned_view(reader, box);
    const Scratch buffer(in == nullptr ? stored.nbytes(count) : 0);
    if (in == nullptr) reader.read(box, buffer.bytes());
    peak = std::max(peak_of(stored, in == nullptr ? buffer.bytes().data() : in, count), peak);
    if (!std::isfinite(peak)) throw_if_fault(Fault::kNotFinite, tensor_.name(), target_);
  }
  scale_ = scale_for(peak, target_);
}

uint64_t Pass::run(uint64_t piece, const Output& output) {
  const Box box = (*grid_)[piece];
  Box placed = box;
  for (size_t axis = 0; axis < box.start.size(); ++axis) placed.start[axis] -= grid_->box().start[axis];
  const Shape& whole = grid_->box().shape;
  const uint64_t values = element_count(box.shape);
  const Encoding stored = data_->encoding();

  // If the piece is one aligned run of the caller's memory, it is converted straight into that memory.
  std::byte* direct = nullptr;
  if (output.memory != nullptr && is_one_run(whole, box.shape) &&
      reinterpret_cast<uintptr_t>(output.memory) % alignof(double) == 0) {
    for_each_run(whole, placed,
                 [&](uint64_t first, uint64_t /*count*/) { direct = output.memory + target_.nbytes(first); });
  }
  std::byte* const given = direct == nullptr && output.room ? output.room(target_.nbytes(values)) : direct;
  const Scratch buffer(given == nullptr ? target_.nbytes(values) : 0);
  std::span<std::byte> result = given == nullptr ? buffer.bytes() : std::span(given, target_.nbytes(values));

  const std::byte* in = stored == target_ ? nullptr : aligned_view(*reader_, box);
  const Scratch input(stored == target_ || in != nullptr ? 0 : stored.nbytes(values));
  if (in == nullptr) {
    const std::span<std::byte> room = stored == target_ ? result : input.bytes();
    reader_->read(box, room);
    in = room.data();
  }
  if (options_.observer) options_.observer->see({piece, whole, placed, {stored, in, data_->scale()}});
  if (output.after_read) output.after_read();
  convert(piece, flat_index(whole, placed.start), values, in, result.data());

  if (direct == nullptr) {
    for_each_run(whole, placed, [&](uint64_t first, uint64_t count) {
      const std::span<const std::byte> bytes = result.first(target_.nbytes(count));
      result = result.subspan(bytes.size());
      if (output.memory == nullptr) return output.emit(target_.nbytes(first), bytes);
      std::ranges::copy(bytes, output.memory + target_.nbytes(first));
    });
  }
  return target_.nbytes(values);
}

void Pass::convert(uint64_t piece, uint64_t first, uint64_t count, const std::byte* in, std::byte* out) {
  const Encoding stored = data_->encoding();
  // A quantizing encoder finds NaNs and infinities itself, so only the other conversions are checked here.
  if (options_.must_be_finite && !quantizes() && !all_finite(stored, in, count)) {
    fail<Error>("tensor {} holds a NaN or an infinity, which would break the model; repair it, or download it again",
                quote(tensor_.name()));
  }
  if (stored == target_) return;

  const uint64_t columns = options_.importance ? tensor_.shape().back() : 0;
  const Outcome outcome = columns != 0  ? encode_rows(first / columns, count / columns, in, out)
                          : scale_ != 1 ? encode_scaled(stored, in, count, scale_, target_, out)
                                        : transcode(stored, in, count, target_, out);
  throw_if_fault(outcome.fault, tensor_.name(), target_);
  if (options_.must_be_finite && outcome.overflows != 0) {
    fail<Error>("tensor {} has values too large for {}; use bf16 or f32, with --quantize or, for a fallback, --dtype",
                quote(tensor_.name()), target_.name());
  }
  overflows_ += outcome.overflows;
  underflows_ += outcome.underflows;
  if (options_.measure) deviation_.add(piece, compare({stored, in}, {target_, out, scale_}, count));
}

Outcome Pass::encode_rows(uint64_t first_row, uint64_t count, const std::byte* in, std::byte* out) const {
  const Shape& shape = tensor_.shape();
  const uint64_t columns = shape.back();
  const uint64_t matrix_rows = shape.size() < 2 ? 1 : shape[shape.size() - 2];
  const Scratch floats((count + 1) * columns * sizeof(float));
  auto* importance = reinterpret_cast<float*>(floats.bytes().data());
  float* values = importance + columns;
  transcode(data_->encoding(), in, count * columns, DType::kF32, reinterpret_cast<std::byte*>(values));

  Outcome outcome;
  for (uint64_t done = 0; done < count && outcome.fault == Fault::kNone;) {
    const uint64_t row = first_row + done;
    const uint64_t rows = std::min(count - done, matrix_rows - row % matrix_rows);
    options_.importance->read(row / matrix_rows % matrix_count(shape), {importance, columns});
    outcome = target_.spec().encode_weighted({values + done * columns, rows, columns, importance},
                                             out + target_.nbytes(done * columns));
    done += rows;
  }
  return outcome;
}

PassResult Pass::finish(bool verify, const Poll& poll) {
  if (verify) reader_->verify(poll);
  reader_.reset();
  if (options_.observer) options_.observer->finish(poll);
  return {overflows_, underflows_, deviation_.total(), scale_ * data_->scale(), doubt_};
}

}  // namespace ferry
