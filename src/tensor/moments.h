// What a calibration knows about one weight: the factored moments of its inputs and of its outputs' gradients.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/workers.h"
#include "feedback/feedback.h"
#include "tensorferry/tensor.h"

namespace ferry {

// The values stay in their file until they are needed. All functions are thread-safe, and throw FormatError for values
// that no calibration has, such as a NaN or an order that is no permutation.
class Moments {
 public:
  // Returns the calibration file's tensor with that suffix after the weight's name, such as "in_order", or null.
  using FindPart = std::function<const Tensor*(std::string_view suffix)>;
  // Writes the values of one row, counted from the first row of the call.
  using ReadRow = std::function<void(size_t row, float* out)>;

  // Checks the parts' types and shapes against each other. `file` holds the parts, and `name` is the weight's.
  Moments(std::shared_ptr<const Source> file, std::string name, const FindPart& find);

  uint64_t matrices() const { return matrices_; }
  uint64_t rows() const { return rows_; }
  uint64_t columns() const { return columns_; }
  // The number of rows among which errors are fed back, or 0 if rows are rounded independently.
  uint64_t span_rows() const { return span_rows_; }
  // The number of rows to encode in one call: a span, or else enough rows to make reading the factors worthwhile.
  uint64_t piece_rows() const;

  // Keeps the factors ready for as long as the result lives. Every call below reads them anew, so those of a remote
  // file are copied to temporary storage. Without this, each call downloads them.
  std::shared_ptr<const void> open(const Poll& poll) const { return readers(poll); }

  // Encodes `count` rows of a matrix, from `first_row` on. If `span_rows` is not 0, they must be one whole span. Rows
  // that the encoding already holds are encoded without feedback, here and in `encode_apart`.
  Outcome encode_span(Encoding encoding, uint64_t matrix, uint64_t first_row, size_t count, const ReadRow& read_row,
                      std::byte* out) const;
  // Encodes any `count` rows of a matrix, with no feedback among them.
  Outcome encode_apart(Encoding encoding, uint64_t matrix, size_t count, const ReadRow& read_row, std::byte* out) const;

  // Writes e H e^T for each row e of errors in a matrix. Half of that, times the row's sensitivity, is the KL
  // divergence that the errors are expected to add.
  void weigh_errors(uint64_t matrix, const ReadRow& read_errors, std::span<double> out) const;
  // Returns each row's sensitivity. It is less `with_feedback`, since later rows then make up for a part of the error.
  std::vector<float> sensitivities(uint64_t matrix, bool with_feedback) const;
  // Returns the KL divergence that llama.cpp is expected to add by rounding this weight's inputs to 8 bits, which it
  // does for every quantized type, in blocks as long as that type's.
  double input_rounding_loss(Encoding encoding) const;

 private:
  class Readers;

  [[noreturn]] void refuse(std::string_view suffix, std::string_view fault) const;
  const Tensor& part(const FindPart& find, std::string_view suffix) const;
  // Returns the part as a flat tensor.
  Tensor part(const FindPart& find, std::string_view suffix, DType dtype, const Shape& shape) const;
  void read_spans(const FindPart& find);

  std::shared_ptr<const Readers> readers(const Poll& poll) const;
  Outcome encode(Encoding encoding, const FeedbackRows& rows, std::byte* out) const;
  // Reads `count` values of a part that has no negative ones.
  std::vector<float> read_amounts(const Tensor& part, uint64_t first, uint64_t count) const;

  std::shared_ptr<const Source> file_;
  std::string name_;
  uint64_t matrices_ = 0;
  uint64_t rows_ = 0;
  uint64_t columns_ = 0;
  uint64_t span_strips_ = 0;
  uint64_t span_rows_ = 0;

  // Each part is flat, and has its suffix as its name. It is empty if the file has no need of it.
  std::optional<Tensor> in_order_;
  std::optional<Tensor> in_moments_;
  std::optional<Tensor> in_feedback_;
  std::optional<Tensor> in_rounding_;
  std::optional<Tensor> sensitivity_;
  std::optional<Tensor> out_order_;
  std::optional<Tensor> out_moments_;
  std::optional<Tensor> out_feedback_;

  mutable std::mutex mutex_;  // Guards `readers_`.
  mutable std::weak_ptr<const Readers> readers_;
};

}  // namespace ferry
