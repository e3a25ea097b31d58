// What a calibration knows about one weight: the factored moments of its inputs and of its outputs' gradients.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "encodings/feedback.h"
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

  // Checks the parts' types and shapes against each other.
  Moments(std::string name, const FindPart& find);

  uint64_t matrices() const { return matrices_; }
  uint64_t rows() const { return rows_; }
  uint64_t columns() const { return columns_; }
  // The number of rows among which errors are fed back, or 0 if rows are rounded independently.
  uint64_t span_rows() const { return span_rows_; }

  // Encodes `count` rows of a matrix, from `first_row` on. If `span_rows` is not 0, they must be one whole span.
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
  std::string name_;
  uint64_t matrices_ = 0;
  uint64_t rows_ = 0;
  uint64_t columns_ = 0;
  uint64_t span_rows_ = 0;
};

}  // namespace ferry
