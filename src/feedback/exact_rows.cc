// The rounders' searches are made for values that no scale fits. They leave headroom and try few scales, so they would
// miss one that fits exactly, and feedback would then spread errors that need not exist.
#include "feedback/exact_rows.h"

#include <cmath>
#include <vector>

#include "base/workers.h"
#include "feedback/level_types.h"

namespace ferry {
namespace {

// Returns the mean, over the blocks, of the squared error as a share of the block's sum of squares. Each block counts
// alike, so that an outlier does not hide the errors of the others.
double mean_relative_error(std::span<const float> values, std::span<const float> decoded, size_t block) {
  double total = 0;
  for (size_t first = 0; first < values.size(); first += block) {
    double errors = 0;
    double squares = 0;
    for (size_t i = first; i < first + block; ++i) {
      const double value = values[i];
      errors += (value - decoded[i]) * (value - decoded[i]);
      squares += value * value;
    }
    if (squares != 0) total += errors / squares;
  }
  return total * static_cast<double>(block) / static_cast<double>(values.size());
}

}  // namespace

bool encode_if_exact(Encoding encoding, const FeedbackRows& rows, std::byte* out) {
  if (find_level_type(encoding) == nullptr) return false;  // A grid has too few points to hold a model's weights.
  const EncodingSpec& spec = encoding.spec();
  // With b bits for each value, the usual relative error is about 4 / 4^b. This is over a hundred times less, which is
  // beyond what feedback gains.
  const double most_error = std::ldexp(1.0, -6 - static_cast<int>(16 * spec.block_bytes / spec.block_values));
  const std::vector<float> importance(rows.columns, 1);
  std::vector<float> values(rows.columns);
  std::vector<float> decoded(rows.columns);
  for (size_t row = 0; row < rows.count; ++row, out += encoding.nbytes(rows.columns)) {
    poll_this_thread();
    rows.read_row(row, values.data());
    const Outcome outcome = spec.encode_weighted != nullptr
                                ? spec.encode_weighted({values.data(), 1, rows.columns, importance.data()}, out)
                                : spec.encode(values.data(), rows.columns, out);
    if (outcome.fault != Fault::kNone) return false;
    spec.decode(out, rows.columns, decoded.data());
    if (!(mean_relative_error(values, decoded, spec.block_values) <= most_error)) return false;
  }
  return true;
}

}  // namespace ferry
