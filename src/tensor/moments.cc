// docs/calibration-file.md describes the parts. Their types and shapes are checked once. Their values are checked each
// time that they are read, since they are too large to keep, and the kernels trust them.
#include "tensor/moments.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "encodings/values.h"
#include "feedback/exact_rows.h"
#include "kernels/magnitude.h"
#include "tensor/data.h"

namespace ferry {
namespace {

constexpr int32_t kMostSpanStrips = 128;
constexpr int32_t kMostSpanRows = 1024;
constexpr uint64_t kMostSpanValues = 1 << 21;
constexpr uint64_t kStripBlock = kStripColumns * kStripColumns;
constexpr uint64_t kTileBlock = kTileRows * kTileRows;

// Returns the number of U's blocks that are stored before those of `position`. A span has `span` positions.
uint64_t blocks_before(uint64_t position, uint64_t span) {
  const auto above_diagonal = [](uint64_t size) { return size * (std::max<uint64_t>(size, 1) - 1) / 2; };
  return position / span * above_diagonal(span) + above_diagonal(position % span);
}

bool is_permutation_of_indexes(std::span<const int32_t> order) {
  std::vector<bool> is_seen(order.size());
  for (const int32_t index : order) {
    if (index < 0 || static_cast<size_t>(index) >= order.size() || is_seen[static_cast<size_t>(index)]) return false;
    is_seen[static_cast<size_t>(index)] = true;
  }
  return true;
}

// Whether no entry of a block of D is larger than its two variances allow, with a margin for rounding.
bool has_possible_covariances(std::span<const float> block) {
  bool is_possible = true;
  for (size_t i = 0; i < kStripColumns; ++i) {
    const double limit = 1.1 * block[i * (kStripColumns + 1)];
    for (size_t j = 0; j < kStripColumns; ++j) {
      const double entry = block[i * kStripColumns + j];
      is_possible &= entry * entry <= limit * block[j * (kStripColumns + 1)];
    }
  }
  return is_possible;
}

float peak_of_rows(const FeedbackRows& rows) {
  std::vector<float> values(rows.columns);
  float peak = 0;
  for (size_t row = 0; row < rows.count; ++row) {
    rows.read_row(row, values.data());
    peak = std::max(peak, largest_magnitude(values.data(), values.size()));
  }
  return peak;
}

}  // namespace

// Reads and checks the factors.
class Moments::Readers {
 public:
  Readers(const Moments& moments, const Poll& poll) : moments_(moments) {
    const std::pair<const std::optional<Tensor>*, Part*> parts[] = {{&moments.in_order_, &in_order_},
                                                                    {&moments.in_moments_, &in_moments_},
                                                                    {&moments.in_feedback_, &in_feedback_},
                                                                    {&moments.out_order_, &out_order_},
                                                                    {&moments.out_feedback_, &out_feedback_}};
    ReadList reads;
    for (const auto& [tensor, part] : parts) {
      if (*tensor) list_all_reads(*(*tensor)->data(), reads);
    }
    const ReadAhead ahead(reads);
    for (const auto& [tensor, part] : parts) {
      if (*tensor)
        *part = {(*tensor)->name(), (*tensor)->data()->open({.poll = poll, .in_order = false, .twice = true})};
    }
  }

  // Returns `count` rows of a matrix with its column factors. They refer to this object, and to `order`, which is set.
  FeedbackRows rows_of(uint64_t matrix, size_t count, const ReadRow& read_row, std::vector<int32_t>& order) const {
    order = read_order(in_order_, matrix * strips(), strips());
    const auto read = [this, matrix](size_t position, std::span<float> diagonal, std::span<uint16_t> feedback) {
      read_position(matrix, position, diagonal, feedback);
    };
    return {count, moments_.columns_, read_row, {order, moments_.span_strips_, read}};
  }

  std::vector<int32_t> row_order(uint64_t first_row, size_t count) const {
    return read_order(out_order_, first_row, count);
  }

  std::vector<uint16_t> row_feedback(uint64_t first_row, size_t count) const {
    const uint64_t span_tiles = moments_.span_rows_ / kTileRows;
    std::vector<uint16_t> feedback(blocks_before(count / kTileRows, span_tiles) * kTileBlock);
    read_feedback(out_feedback_, blocks_before(first_row / kTileRows, span_tiles) * kTileBlock, feedback);
    return feedback;
  }

 private:
  struct Part {
    std::string_view suffix;
    std::unique_ptr<TensorReader> reader;

    template <class T>
    void read(uint64_t first, std::span<T> out) const {
      reader->read({{first}, {out.size()}}, std::as_writable_bytes(out));
    }
  };

  uint64_t strips() const { return moments_.columns_ / kStripColumns; }

  std::vector<int32_t> read_order(const Part& part, uint64_t first, size_t count) const {
    std::vector<int32_t> order(count);
    part.read(first, std::span(order));
    if (!is_permutation_of_indexes(order)) moments_.refuse(part.suffix, "is no permutation");
    return order;
  }

  void read_feedback(const Part& part, uint64_t first, std::span<uint16_t> out) const {
    // Damping keeps true factors thousands of times below this, and greater ones would overflow the sums of errors.
    constexpr float kLargest = 0x1p32F;
    if (out.empty()) return;
    part.read(first, out);
    const float peak = peak_of(DType::kBF16, std::as_bytes(out).data(), out.size());
    if (!(peak <= kLargest)) moments_.refuse(part.suffix, fmt::format("has the value {}", peak));
  }

  void read_position(uint64_t matrix, size_t position, std::span<float> diagonal, std::span<uint16_t> feedback) const {
    const uint64_t span = moments_.span_strips_;
    in_moments_.read((matrix * strips() + position) * kStripBlock, diagonal.first(kStripBlock));
    if (const float peak = largest_magnitude(diagonal.data(), kStripBlock); !std::isfinite(peak))
      moments_.refuse(in_moments_.suffix, fmt::format("has the value {}", peak));
    for (size_t i = 0; i < kStripBlock; i += kStripColumns + 1) {
      if (diagonal[i] < 0) moments_.refuse(in_moments_.suffix, "has a negative variance");
    }
    if (!has_possible_covariances(diagonal)) moments_.refuse(in_moments_.suffix, "has a correlation beyond 1");
    const uint64_t first = matrix * blocks_before(strips(), span) + blocks_before(position, span);
    read_feedback(in_feedback_, first * kStripBlock, feedback.first(position % span * kStripBlock));
  }

  const Moments& moments_;
  Part in_order_;
  Part in_moments_;
  Part in_feedback_;
  Part out_order_;
  Part out_feedback_;
};

Moments::Moments(std::shared_ptr<const Source> file, std::string name, const FindPart& find)
    : file_(std::move(file)), name_(std::move(name)) {
  for (const std::string_view suffix : {"sensitivity", "in_order"}) {
    const Tensor& matrix = part(find, suffix);
    if (matrix.shape().size() != 2 || matrix.size() == 0)
      refuse(suffix, fmt::format("has the shape {}, which is no matrix", format_shape(matrix.shape())));
  }
  matrices_ = part(find, "sensitivity").shape()[0];
  rows_ = part(find, "sensitivity").shape()[1];
  const uint64_t strips = part(find, "in_order").shape()[1];
  columns_ = strips * kStripColumns;
  sensitivity_ = part(find, "sensitivity", DType::kF32, {matrices_, rows_});
  in_order_ = part(find, "in_order", DType::kI32, {matrices_, strips});
  in_moments_ = part(find, "in_moments", DType::kF32, {matrices_, strips, kStripColumns, kStripColumns});
  in_rounding_ = part(find, "in_rounding", DType::kF32, {2});

  read_spans(find);
  if (const uint64_t blocks = blocks_before(strips, span_strips_); blocks != 0)
    in_feedback_ = part(find, "in_feedback", DType::kBF16, {matrices_, blocks, kStripColumns, kStripColumns});
  if (span_rows_ == 0) return;
  out_order_ = part(find, "out_order", DType::kI32, {rows_});
  out_moments_ = part(find, "out_moments", DType::kF32, {rows_});
  const uint64_t blocks = blocks_before(rows_ / kTileRows, span_rows_ / kTileRows);
  out_feedback_ = part(find, "out_feedback", DType::kBF16, {blocks, kTileRows, kTileRows});
}

void Moments::refuse(std::string_view suffix, std::string_view fault) const {
  fail_in(*file_, "the calibration is damaged: tensor {} {}; make it again with tensorferry-calibrate",
          quote(fmt::format("{}.{}", name_, suffix)), fault);
}

const Tensor& Moments::part(const FindPart& find, std::string_view suffix) const {
  const Tensor* found = find(suffix);
  if (found == nullptr) refuse(suffix, "is missing");
  return *found;
}

Tensor Moments::part(const FindPart& find, std::string_view suffix, DType dtype, const Shape& shape) const {
  const Tensor& found = part(find, suffix);
  if (found.encoding() != dtype || found.shape() != shape) {
    refuse(suffix, fmt::format("is {} {}, but must be {} {}", found.encoding().name(), format_shape(found.shape()),
                               dtype_name(dtype), format_shape(shape)));
  }
  return found.reshape({found.size()}).renamed(std::string(suffix));
}

void Moments::read_spans(const FindPart& find) {
  const std::vector<int32_t> spans = part(find, "spans", DType::kI32, {2}).to_vector<int32_t>();
  if (spans[0] < 1 || spans[0] > kMostSpanStrips)
    refuse("spans", fmt::format("gives spans of {} strips, where 1 to {} are possible", spans[0], kMostSpanStrips));
  span_strips_ = static_cast<uint64_t>(spans[0]);
  if (spans[1] == 0) return;
  span_rows_ = static_cast<uint64_t>(spans[1]);
  const auto is_several_tiles = [](uint64_t rows) { return rows % kTileRows == 0 && rows > kTileRows; };
  if (spans[1] < 0 || spans[1] > kMostSpanRows || saturating_mul(span_rows_, columns_) > kMostSpanValues ||
      matrices_ != 1 || !is_several_tiles(span_rows_) || !is_several_tiles(rows_)) {
    refuse("spans", fmt::format("gives spans of {} rows, which a weight of shape {} cannot have", spans[1],
                                format_shape({matrices_, rows_, columns_})));
  }
}

uint64_t Moments::piece_rows() const {
  constexpr uint64_t kEnoughRows = 512;
  if (span_rows_ != 0) return span_rows_;
  const uint64_t most = std::clamp<uint64_t>(kMostSpanValues / columns_, 1, kEnoughRows);
  if (most < kTileRows) return most;
  // The pieces have like sizes, so that no small last one reads all the factors for a few rows.
  const uint64_t pieces = ceil_div(rows_, most - most % kTileRows);
  return round_up(ceil_div(rows_, pieces), kTileRows);
}

std::shared_ptr<const Moments::Readers> Moments::readers(const Poll& poll) const {
  std::unique_lock lock(mutex_);
  if (std::shared_ptr<const Readers> opened = readers_.lock()) return opened;
  lock.unlock();  // Opening may take as long as a download, and a thread that waited could not be cancelled.
  auto opened = std::make_shared<const Readers>(*this, poll);
  lock.lock();
  if (readers_.expired()) readers_ = opened;
  return opened;
}

Outcome Moments::encode_span(Encoding encoding, uint64_t matrix, uint64_t first_row, size_t count,
                             const ReadRow& read_row, std::byte* out) const {
  if (span_rows_ == 0) return encode_apart(encoding, matrix, count, read_row, out);
  if (first_row >= rows_ || first_row % span_rows_ != 0 || count != std::min(span_rows_, rows_ - first_row))
    fail<std::invalid_argument>("{} from row {} on are no span of {}", count_of(count, "row"), first_row, quote(name_));
  const std::shared_ptr<const Readers> opened = readers(poll_this_thread);
  const std::vector<int32_t> row_order = opened->row_order(first_row, count);
  const std::vector<uint16_t> row_feedback = opened->row_feedback(first_row, count);
  std::vector<int32_t> order;
  FeedbackRows rows = opened->rows_of(matrix, count, read_row, order);
  rows.row_factors = {row_order, row_feedback};
  return encode(encoding, rows, out);
}

Outcome Moments::encode_apart(Encoding encoding, uint64_t matrix, size_t count, const ReadRow& read_row,
                              std::byte* out) const {
  const std::shared_ptr<const Readers> opened = readers(poll_this_thread);
  std::vector<int32_t> order;
  return encode(encoding, opened->rows_of(matrix, count, read_row, order), out);
}

Outcome Moments::encode(Encoding encoding, const FeedbackRows& rows, std::byte* out) const {
  if (encode_if_exact(encoding, rows, out)) return {};
  const Outcome outcome = encode_with_feedback(encoding, rows, out);
  // Every type stores many times this much, so the weights are not to blame.
  constexpr float kModestWeight = 1024;
  if (outcome.fault == Fault::kScaleOverflow && peak_of_rows(rows) < kModestWeight)
    refuse("*", "has factors that make the rounding errors overflow");
  return outcome;
}

void Moments::weigh_errors(uint64_t matrix, const ReadRow& read_errors, std::span<double> out) const {
  const std::shared_ptr<const Readers> opened = readers(poll_this_thread);
  std::vector<int32_t> order;
  ferry::weigh_errors(opened->rows_of(matrix, out.size(), read_errors, order), out);
}

std::vector<float> Moments::read_amounts(const Tensor& part, uint64_t first, uint64_t count) const {
  std::vector<float> values(count);
  part.read({{first}, {count}}, DType::kF32, std::as_writable_bytes(std::span(values)));
  const auto bad = std::ranges::find_if(values, [](float value) { return value < 0 || !std::isfinite(value); });
  if (bad != values.end()) refuse(part.name(), fmt::format("has the value {}", *bad));
  return values;
}

std::vector<float> Moments::sensitivities(uint64_t matrix, bool with_feedback) const {
  return read_amounts(with_feedback && out_moments_ ? *out_moments_ : sensitivity_.value(), matrix * rows_, rows_);
}

double Moments::input_rounding_loss(Encoding encoding) const {
  constexpr uint32_t kLongBlock = 256;
  if (!encoding.is_quantized()) return 0;
  return read_amounts(in_rounding_.value(), 0, 2)[encoding.block_values() < kLongBlock ? 0 : 1];
}

}  // namespace ferry
