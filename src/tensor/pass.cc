// A pass first chooses the view to read: the stored elements, a flat form of them if that is cheaper, or the decoded
// values if the tensor has a scale. It then lays a grid of pieces over that view. The storage chooses the shape of the
// pieces, so they may be tiles. If the output needs row-major order and the pieces are tiles, `open` first copies the
// tensor into that order.
//
// `run` reads one piece, shows it to the observer, converts it, and writes each contiguous run of it to the output. It
// avoids a copy where it can, by reading from the source's own memory and by converting straight into the caller's.
// Several targets take turns at one piece, and share its decoded values and one output buffer. So the memory of a pass
// does not depend on their number.
//
// Error feedback needs hundreds of rows at once. If a target has moments, a piece is therefore many times the usual
// size, and only its stored elements are held. It is read, and converted for any other targets, in slices of rows.
#include "tensor/pass.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <tuple>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/scratch.h"
#include "encodings/transcode.h"
#include "tensor/moments.h"
#include "tensor/runs.h"
#include "tensor/views.h"

namespace ferry {
namespace {

// The size of a piece, measured in whichever of its encodings takes the most bytes. A piece with several
// axes is a tile, and is larger so that each of its contiguous runs is still worth a system call.
constexpr uint64_t kPieceBytes = 512 << 10;
constexpr uint64_t kTileBytes = 4 << 20;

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

// Returns `box` with its start counted from `origin`, or nothing if that is `box` itself.
std::optional<Box> relative_to(const Shape& origin, const Box& box) {
  if (std::ranges::all_of(origin, std::logical_not())) return std::nullopt;
  Box moved = box;
  for (size_t axis = 0; axis < origin.size(); ++axis) moved.start[axis] -= origin[axis];
  return moved;
}

const std::byte* aligned_view(const TensorReader& reader, const Box& box) {
  const std::byte* bytes = reader.view(box);
  return reinterpret_cast<uintptr_t>(bytes) % alignof(double) == 0 ? bytes : nullptr;
}

// Whether a pass reads the decoded values in place of the stored elements. It does if they must be multiplied by a
// scale. It also does for importance and for moments, which need pieces of whole rows, if the blocks run across rows.
bool reads_decoded(const PassTarget& target) {
  const Tensor& tensor = *target.tensor;
  return (tensor.scale() != 1 && target.encoding != tensor.encoding()) ||
         ((target.options.importance || target.options.moments) && spans_rows(tensor.data()->encoding()));
}

TensorDataPtr data_to_read(std::span<const PassTarget> targets) {
  for (const PassTarget& target : targets) check_conversion(*target.tensor, target.encoding);
  const TensorDataPtr& stored = targets[0].tensor->data();
  return reads_decoded(targets[0]) ? decoded_view(stored) : stored;
}

// Encodes whole rows with the target's importance matrix. `first` is the index in the tensor of the first value.
Outcome encode_rows(const PassTarget& target, uint64_t first, uint64_t count, const float* values, std::byte* out) {
  const Shape& shape = target.tensor->shape();
  const uint64_t columns = shape.back();
  const uint64_t matrix_rows = shape.size() < 2 ? 1 : shape[shape.size() - 2];
  const Scratch room(columns * sizeof(float));
  auto* importance = reinterpret_cast<float*>(room.bytes().data());

  Outcome outcome;
  for (uint64_t done = 0; done < count && outcome.fault == Fault::kNone;) {
    const uint64_t row = (first + done) / columns;
    const uint64_t rows = std::min((count - done) / columns, matrix_rows - row % matrix_rows);
    target.options.importance->read(row / matrix_rows % matrix_count(shape), {importance, columns});
    outcome += target.encoding.spec().encode_weighted({values + done, rows, columns, importance},
                                                      out + target.encoding.nbytes(done));
    done += rows * columns;
  }
  return outcome;
}

// Encodes a piece of whole rows with error feedback. `first` is the index in the tensor of the first value.
Outcome encode_with_moments(const PassTarget& target, uint64_t first, uint64_t count, const Values& piece,
                            std::byte* out) {
  const Moments& moments = *target.options.moments;
  const uint64_t columns = moments.columns();
  const auto read_row = [&](size_t row, float* values) {
    transcode(piece.encoding, piece.from(row * columns).bytes, columns, DType::kF32,
              reinterpret_cast<std::byte*>(values));
  };
  const uint64_t row = first / columns;
  return moments.encode_span(target.encoding, row / moments.rows(), row % moments.rows(), count / columns, read_row,
                             out);
}

// Whether `other` can be converted in the pieces that the moments of `target` call for, if it has any.
bool suits_moments_of(const PassTarget& target, const PassTarget& other) {
  const std::shared_ptr<const Moments>& moments = target.options.moments;
  return !moments || (other.tensor->shape() == target.tensor->shape() && !spans_rows(other.encoding) &&
                      !other.options.importance && (!other.options.moments || other.options.moments == moments));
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

bool can_share_pass(const PassTarget& a, const PassTarget& b) {
  return !a.options.observer && !b.options.observer && reads_decoded(a) == reads_decoded(b) && suits_moments_of(a, b) &&
         suits_moments_of(b, a) && are_same_elements(*a.tensor->data(), *b.tensor->data());
}

bool have_same_result(const PassTarget& a, const PassTarget& b) {
  const auto settings = [](const PassTarget& target) {
    const PassOptions& options = target.options;
    return std::tie(target.encoding, options.importance, options.moments, options.must_be_finite, options.measure,
                    options.may_scale);
  };
  return settings(a) == settings(b) && (!a.options.importance || a.tensor->shape() == b.tensor->shape());
}

Pass::Pass(std::vector<PassTarget> targets, Order order)
    : targets_(std::move(targets)), tallies_(targets_.size()), data_(data_to_read(targets_)) {
  uint64_t row = 0;  // A multiple of the row length of each target that has an importance matrix.
  for (PassTarget& target : targets_) {
    if (tensor().size() == 0) target.options.importance = nullptr;
    if (target.options.importance) row = std::lcm(std::max<uint64_t>(row, 1), target.tensor->shape().back());
  }
  cut_whole();
  if (moments() != nullptr) {
    cut_for_feedback();
    return;
  }
  if (order == Order::kRowMajor || observes_in_order() || row != 0 || has_target_that_spans_rows()) put_in_order();
  if (row != 0) cut_into_rows(std::lcm(row, common_block()));
}

Pass::Pass(const Tensor& tensor, Encoding target, const Box& box)
    : targets_{{&tensor, target}}, tallies_(1), data_(data_to_read(targets_)) {
  const bool whole = box.shape == tensor.shape();
  if (!whole && spans_rows(data_->encoding()) && target != tensor.encoding()) data_ = decoded_view(data_);
  check_box(tensor, box, common_block());
  whole ? cut_whole() : cut(box);
  if (whole && spans_rows(target)) put_in_order();
}

const Moments* Pass::moments() const {
  for (const PassTarget& target : targets_) {
    if (target.options.moments) return target.options.moments.get();
  }
  return nullptr;
}

bool Pass::quantizes() const {
  return std::ranges::any_of(targets_, [this](const PassTarget& target) { return quantizes(target); });
}

bool Pass::chooses_scale(const PassTarget& target) const {
  return target.options.may_scale && quantizes(target) && target.encoding.spec().largest != 0;
}

bool Pass::decodes_first() const {
  const Encoding stored = data_->encoding();
  if (stored == DType::kF32) return false;
  const auto is_weighted = [](const PassTarget& target) { return target.options.importance != nullptr; };
  const auto converts = [&](const PassTarget& target) { return target.encoding != stored; };
  return std::ranges::any_of(targets_, is_weighted) ||
         (stored.spec().decode != nullptr && std::ranges::count_if(targets_, converts) > 1);
}

bool Pass::has_target_that_spans_rows() const {
  return std::ranges::any_of(targets_, spans_rows, &PassTarget::encoding);
}

uint64_t Pass::common_block() const {
  uint64_t block = data_->encoding().block_values();
  for (const PassTarget& target : targets_) block = std::lcm(block, target.encoding.block_values());
  return block;
}

uint64_t Pass::values_in(uint64_t bytes) const {
  const auto values_in_64_bytes = [](Encoding type) { return uint64_t{type.block_values()} * 64 / type.block_bytes(); };
  uint64_t fewest = values_in_64_bytes(data_->encoding());
  for (const PassTarget& target : targets_) fewest = std::min(fewest, values_in_64_bytes(target.encoding));
  // Several targets read the decoded values in turn, so those should stay in the cache.
  if (targets_.size() > 1 && decodes_first()) fewest = std::min(fewest, values_in_64_bytes(DType::kF32));
  return std::bit_floor(bytes * fewest / 64);
}

void Pass::cut(const Box& box) {
  Shape piece = data_->piece_shape(box.shape, values_in(box.shape.size() > 1 ? kTileBytes : kPieceBytes));
  if (!piece.empty()) piece.back() = round_up(piece.back(), common_block());
  grid_.emplace(box, std::move(piece));
}

void Pass::cut_whole() {
  const auto suits_all = [this](const TensorDataPtr& data) {
    return std::ranges::all_of(targets_, [&](const PassTarget& target) {
      return data->shape() == target.tensor->shape() || can_hold_shape(target.encoding, data->shape());
    });
  };
  if (const TensorDataPtr simpler = simplest(data_); simpler->shape().size() == 1 || suits_all(simpler)) {
    data_ = simpler;
  } else if (!suits_all(data_)) {
    data_ = flat_view(data_);
  }
  cut(whole_box(data_->shape()));
}

void Pass::cut_flat() {
  if (!reorders_) data_ = flat_view(data_);  // Otherwise `open` makes a flat copy.
  grid_.emplace(whole_box({tensor().size()}), Shape{values_in(kPieceBytes)});
}

void Pass::put_in_order() {
  reorders_ = pieces() > 1 && !is_one_run(grid_->box().shape, (*grid_)[0].shape);
  if (reorders_ || has_target_that_spans_rows()) cut_flat();
}

void Pass::cut_into_rows(uint64_t row) {
  if (grid_->box().shape.back() % row != 0) cut_flat();
  Shape piece = (*grid_)[0].shape;
  piece.back() = round_up(piece.back(), row);
  grid_ = PieceGrid(grid_->box(), piece);
}

void Pass::cut_for_feedback() {
  put_in_order();
  cut_flat();
  const Moments& own = *moments();
  grid_.emplace(whole_box({own.matrices(), own.rows(), own.columns()}), Shape{1, own.piece_rows(), own.columns()});
}

void Pass::align_to(uint64_t offset) {
  const auto is_weighted = [](const PassTarget& target) { return target.options.importance != nullptr; };
  if (grid_->box().shape.size() != 1 || pieces() == 1 || data_->fixed_pieces()) return;
  if (std::ranges::any_of(targets_, is_weighted)) return;
  const Encoding type = targets_[0].encoding;
  const Shape piece = (*grid_)[0].shape;
  const uint64_t block = common_block();
  const uint64_t past = offset % type.nbytes(piece[0]);
  if (past % type.nbytes(block) == 0) grid_ = PieceGrid(grid_->box(), piece, past / type.nbytes(block) * block);
}

void Pass::open(const Poll& poll) {
  if (reorders_) data_ = row_major_copy(Tensor(tensor().name(), data_), poll);
  const bool scales = std::ranges::any_of(targets_, [this](const PassTarget& target) { return chooses_scale(target); });
  ReadList remote;
  if (scales) list_all_reads(*data_, remote);
  const bool shares_reader = !remote.empty() && !sequential();
  if (scales && !shares_reader) choose_scales(*data_->open({poll}), poll);
  const auto on_doubt = [this](std::string_view doubt) {
    const std::lock_guard lock(doubt_mutex_);
    doubt_ = std::max(doubt_, doubt);  // The greatest text wins, so the order of the pieces does not matter.
  };
  const Box within = moments() != nullptr ? whole_box(data_->shape()) : grid_->box();
  if (moments() != nullptr) open_moments_ = moments()->open(poll);
  reader_ = data_->open({.poll = poll, .within = within, .on_doubt = on_doubt, .twice = shares_reader});
  if (shares_reader) choose_scales(*reader_, poll);
  if (observer() != nullptr) observer()->start(poll);
}

// Sets the targets' scales from the tensor's largest magnitude. Finding that costs an extra read of the whole tensor.
void Pass::choose_scales(TensorReader& reader, const Poll& poll) {
  const Encoding stored = data_->encoding();
  float peak = 0;
  for (uint64_t piece = 0; piece < pieces() && std::isfinite(peak); ++piece) {
    if (poll) poll();
    const Box box = (*grid_)[piece];
    const uint64_t count = element_count(box.shape);
    const std::byte* in = aligned_view(reader, box);
    const Scratch buffer(in == nullptr ? stored.nbytes(count) : 0);
    if (in == nullptr) reader.read(box, buffer.bytes());
    peak = std::max(peak_of(stored, in == nullptr ? buffer.bytes().data() : in, count), peak);
  }
  for (size_t i = 0; i < targets_.size(); ++i) {
    if (!chooses_scale(targets_[i])) continue;
    if (!std::isfinite(peak)) throw_if_fault(Fault::kNotFinite, tensor().name(), targets_[i].encoding);
    tallies_[i].scale = scale_for(peak, targets_[i].encoding);
  }
}

uint64_t Pass::run(uint64_t piece, const Output& output) {
  if (moments() != nullptr) return run_with_feedback(piece, output);
  const Box box = (*grid_)[piece];
  const std::optional<Box> moved = relative_to(grid_->box().start, box);
  const Box& placed = moved ? *moved : box;
  const Shape& whole = grid_->box().shape;
  const uint64_t first = flat_index(whole, placed.start);
  const uint64_t values = element_count(box.shape);
  const Encoding stored = data_->encoding();
  uint64_t largest = 0;
  for (const PassTarget& target : targets_) largest = std::max(largest, target.encoding.nbytes(values));

  // If the piece is one aligned run of the caller's memory, it is converted straight into that memory.
  const bool is_direct = output.memory != nullptr && values != 0 && is_one_run(whole, box.shape) &&
                         reinterpret_cast<uintptr_t>(output.memory) % alignof(double) == 0;
  std::byte* const given = is_direct     ? output.memory + targets_[0].encoding.nbytes(first)
                           : output.room ? output.room(largest)
                                         : nullptr;
  const Scratch buffer(given == nullptr ? largest : 0);
  std::byte* const out = given == nullptr ? buffer.bytes().data() : given;

  const bool only_copies = targets_.size() == 1 && stored == targets_[0].encoding;
  const std::byte* in = only_copies ? nullptr : aligned_view(*reader_, box);
  const Scratch elements(only_copies || in != nullptr ? 0 : stored.nbytes(values));
  if (in == nullptr) {
    const std::span<std::byte> room = only_copies ? std::span(out, largest) : elements.bytes();
    reader_->read(box, room);
    in = room.data();
  }
  if (observer() != nullptr) observer()->see({piece, whole, placed, {stored, in, data_->scale()}});
  if (output.after_read) output.after_read();

  const bool decodes = decodes_first();
  const Scratch floats(decodes ? values * sizeof(float) : 0);
  if (decodes) transcode(stored, in, values, DType::kF32, floats.bytes().data());
  const Input input{first, values, in, decodes ? floats.bytes().data() : stored == DType::kF32 ? in : nullptr};
  for (size_t i = 0; i < targets_.size(); ++i) {
    if (i != 0) poll_this_thread();
    Deviation deviation;
    const std::byte* next = convert(i, input, out, deviation);
    if (targets_[i].options.measure) tallies_[i].deviation.add(piece, deviation);
    if (is_direct) break;
    const Encoding type = targets_[i].encoding;
    for_each_run(whole, placed, [&](uint64_t start, uint64_t count) {
      const std::span bytes(next, type.nbytes(count));
      next += bytes.size();
      if (output.memory == nullptr) return output.emit(i, type.nbytes(start), bytes);
      std::ranges::copy(bytes, output.memory + type.nbytes(start));
    });
  }
  return values;
}

uint64_t Pass::run_with_feedback(uint64_t piece, const Output& output) {
  const Box box = (*grid_)[piece];
  const uint64_t first = flat_index(grid_->box().shape, box.start);
  const uint64_t values = element_count(box.shape);
  const uint64_t slice = round_up(kPieceBytes / sizeof(float), box.shape.back());
  const Encoding stored = data_->encoding();

  const Scratch elements(stored.nbytes(values));
  for (uint64_t done = 0; done < values; done += slice) {
    const uint64_t count = std::min(slice, values - done);
    reader_->read({{first + done}, {count}}, elements.bytes().subspan(stored.nbytes(done), stored.nbytes(count)));
  }
  if (output.after_read) output.after_read();

  for (size_t i = 0; i < targets_.size(); ++i) {
    const PassOptions& options = targets_[i].options;
    const Encoding type = targets_[i].encoding;
    const uint64_t step = options.moments ? values : slice;
    Deviation deviation;
    for (uint64_t done = 0; done < values; done += step) {
      poll_this_thread();
      const uint64_t count = std::min(step, values - done);
      const std::byte* in = elements.bytes().data() + stored.nbytes(done);
      const Scratch out(type.nbytes(count));
      const Input input{first + done, count, in, nullptr};
      output.emit(i, type.nbytes(input.first), {convert(i, input, out.bytes().data(), deviation), type.nbytes(count)});
    }
    if (options.measure) tallies_[i].deviation.add(piece, deviation);
  }
  return values;
}

const std::byte* Pass::convert(size_t index, const Input& input, std::byte* out, Deviation& deviation) {
  const PassTarget& target = targets_[index];
  const PassOptions& options = target.options;
  Tally& tally = tallies_[index];
  const Encoding stored = data_->encoding();
  const Encoding type = target.encoding;
  const uint64_t count = input.count;
  // A quantizing encoder finds NaNs and infinities itself, so only the other conversions are checked here.
  if (options.must_be_finite && !quantizes(target) && !all_finite(stored, input.elements, count)) {
    fail<Error>("tensor {} holds a NaN or an infinity, which would break the model; repair it, or download it again",
                quote(tensor().name()));
  }
  if (stored == type) return input.elements;

  // Integers and f64 have no decoder. They are cast directly, since f32 would round them twice.
  const bool from_floats = input.floats != nullptr && stored.spec().decode != nullptr;
  const Encoding from = from_floats ? DType::kF32 : stored;
  const std::byte* const in = from_floats ? input.floats : input.elements;
  const Outcome outcome =
      options.moments      ? encode_with_moments(target, input.first, count, {from, in}, out)
      : options.importance ? encode_rows(target, input.first, count, reinterpret_cast<const float*>(input.floats), out)
      : tally.scale != 1   ? encode_scaled(from, in, count, tally.scale, type, out)
                           : transcode(from, in, count, type, out);
  throw_if_fault(outcome.fault, tensor().name(), type);
  if (options.must_be_finite && outcome.overflows != 0) {
    fail<Error>("tensor {} has values too large for {}; use bf16 or f32, with --quantize or, for a fallback, --dtype",
                quote(tensor().name()), type.name());
  }
  tally.overflows += outcome.overflows;
  tally.underflows += outcome.underflows;
  tally.damaged_blocks += outcome.damaged_blocks;
  if (options.measure) deviation += compare({from, in}, {type, out, tally.scale}, count);
  return out;
}

void Pass::finish(bool verify, const Poll& poll) {
  if (verify) reader_->verify(poll);
  reader_.reset();
  open_moments_.reset();
  if (observer() != nullptr) observer()->finish(poll);
}

PassResult Pass::result(size_t target) const {
  const Tally& tally = tallies_[target];
  return {
      tally.overflows, tally.underflows, tally.damaged_blocks, tally.deviation.total(), tally.scale * data_->scale(),
      doubt_};
}

}  // namespace ferry
