#include "feedback/grid_metric.h"

#include <algorithm>
#include <array>

namespace ferry {
namespace {

using StripMatrix = std::array<std::array<double, kStripColumns>, kStripColumns>;

// These limits keep every loss finite, whatever D is.
constexpr double kOctetRidge = 1e-4;         // Each diagonal entry is raised by this share of itself.
constexpr double kLeastOctetMoment = 1e-10;  // The least diagonal entry, as a share of the largest.
constexpr double kMostOctetFeedback = 1e6;   // The largest magnitude in F.

// Returns the symmetric matrix that has the scaled upper triangle of `moments`, or only its diagonal.
StripMatrix scaled_strip_moments(const float* moments, bool only_diagonal) {
  double largest = 0x1p-149;
  for (size_t i = 0; i < kStripColumns; ++i) largest = std::max<double>(largest, moments[i * kStripColumns + i]);
  const double factor = 1 / largest;
  StripMatrix scaled = {};
  for (size_t i = 0; i < kStripColumns; ++i) {
    const float* row = moments + i * kStripColumns;
    scaled[i][i] = std::max(row[i] * factor, kLeastOctetMoment) * (1 + kOctetRidge);
    for (size_t j = i + 1; !only_diagonal && j < kStripColumns; ++j) scaled[i][j] = scaled[j][i] = row[j] * factor;
  }
  return scaled;
}

// Fills in the factors by Gauss-Jordan elimination of one octet at a time, from the last. Once an octet's rows are
// reduced to the identity they hold its columns of F, and the earlier rows hold the Schur complement. Returns false if
// a pivot shows that the matrix is not positive definite.
bool factor_by_octets(const StripMatrix& moments, OctetMetric& metric) {
  StripMatrix rest = moments;
  for (size_t end = kStripColumns; end > 0; end -= kOctet) {
    const size_t first = end - kOctet;
    for (size_t j = first; j < end; ++j) {
      for (size_t k = 0; k < kOctet; ++k) metric.blocks[j][k] = static_cast<float>(rest[j][first + k]);
      metric.block_diagonal[j] = static_cast<float>(rest[j][j]);
    }
    for (size_t j = first; j < end; ++j) {
      if (!(rest[j][j] > kOctetRidge / 2 * moments[j][j])) return false;
      const double inverse = 1 / rest[j][j];
      for (size_t k = 0; k < end; ++k) rest[j][k] *= inverse;
      for (size_t i = 0; i < end; ++i) {
        if (i == j) continue;
        const double multiple = rest[i][j];
        for (size_t k = 0; k < end; ++k) rest[i][k] -= multiple * rest[j][k];
      }
    }
    for (size_t j = first; j < end; ++j) {
      for (size_t i = 0; i < first; ++i) {
        metric.feedback[j][i] = static_cast<float>(std::clamp(rest[j][i], -kMostOctetFeedback, kMostOctetFeedback));
      }
    }
  }
  return true;
}

}  // namespace

void OctetMetric::set(const float* given) {
  StripMatrix scaled = scaled_strip_moments(given, false);
  if (!factor_by_octets(scaled, *this)) {
    scaled = scaled_strip_moments(given, true);
    factor_by_octets(scaled, *this);
  }
  for (size_t i = 0; i < kStripColumns; ++i) {
    for (size_t j = 0; j < kStripColumns; ++j) moments[i][j] = static_cast<float>(scaled[i][j]);
    diagonal[i] = moments[i][i];
  }
  auto sorted = std::to_array(block_diagonal);
  std::ranges::nth_element(sorted, sorted.begin() + kStripColumns / 2);
  const float median = sorted[kStripColumns / 2];
  for (size_t i = 0; i < kStripColumns; ++i) coarseness[i] = std::min(1.0F, median / block_diagonal[i]);
}

}  // namespace ferry
