// Tests error feedback on made-up factors. tests/peers tests it on the moments of models.
#include "feedback/feedback.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "feedback/level_order.h"
#include "feedback/level_types.h"
#include "scalar_feedback.h"
#include "support.h"

namespace ferry::test {
namespace {

using Feedback = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(Feedback);

std::vector<Encoding> level_encodings() {
  std::vector<Encoding> found;
  std::ranges::copy_if(all_encodings(), std::back_inserter(found), find_level_type);
  return found;
}

// Returns a positive definite 32 x 32 matrix, whose columns are correlated and differ in magnitude.
std::vector<float> strip_moments(uint64_t seed) {
  const std::vector<float> random = gaussian(size_t{4} * 32, seed);
  std::vector<float> moments(1024);
  for (size_t i = 0; i < 1024; ++i) {
    const size_t a = i / 32;
    const size_t b = i % 32;
    const float shared = random[a] * random[b] + random[32 + a] * random[32 + b] + (a == b ? 0.5F : 0);
    moments[i] = shared * std::exp((random[64 + a] + random[64 + b]) / 2);
  }
  if (seed % 3 == 0) moments[seed % 32 * 33] *= 1000;  // A column with massive activations.
  return moments;
}

// Random factors for a matrix of 512 columns, whose 16 strips are in spans of 7, 7 and 2.
class MadeUpFactors {
 public:
  static constexpr size_t kColumns = 512;
  static constexpr size_t kSpanStrips = 7;

  MadeUpFactors(std::vector<float> values, bool feeds_rows)
      : values_(std::move(values)), rows_(values_.size() / kColumns), strips_(shuffled(kColumns / 32)) {
    if (!feeds_rows) return;
    row_order_ = shuffled(rows_);
    row_feedback_ = small_bf16(rows_ * (rows_ - 16) / 2, 99);
  }

  FeedbackRows rows() const {
    const auto read_row = [this](size_t row, float* out) { std::copy_n(&values_[row * kColumns], kColumns, out); };
    const auto read = [](size_t position, std::span<float> moments, std::span<uint16_t> feedback) {
      std::ranges::copy(strip_moments(position), moments.begin());
      std::ranges::copy(small_bf16(feedback.size(), 50 + position), feedback.begin());
    };
    return {rows_, kColumns, read_row, {strips_, kSpanStrips, read}, {row_order_, row_feedback_}};
  }

  // Returns the decoded values.
  std::vector<float> encode(Encoding encoding) const {
    Bytes bytes(encoding.nbytes(values_.size()), std::byte{0xFF});
    EXPECT_EQ(encode_with_feedback(encoding, rows(), bytes.data()).fault, Fault::kNone) << encoding.name();
    return Tensor::from_bytes("w", encoding, {rows_, kColumns}, bytes).to_vector<float>();
  }

 private:
  static std::vector<int32_t> shuffled(size_t count) {
    std::vector<int32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), std::mt19937(7));
    return order;
  }
  static std::vector<uint16_t> small_bf16(size_t count, uint64_t seed) {
    std::vector<uint16_t> codes;
    for (const float value : gaussian(count, seed))
      codes.push_back(static_cast<uint16_t>(std::bit_cast<uint32_t>(value * 0.06F) >> 16));
    return codes;
  }

  std::vector<float> values_;
  size_t rows_;
  std::vector<int32_t> strips_;
  std::vector<int32_t> row_order_;
  std::vector<uint16_t> row_feedback_;
};

TEST_P(Feedback, EncodesAsTheScalarVersionDoes) {
  ASSERT_EQ(level_encodings().size(), 12);
  // 19 rows leave the last tile partly empty.
  const MadeUpFactors cases[] = {{gaussian(48 * MadeUpFactors::kColumns, 1), true},
                                 {awkward_weights(19 * MadeUpFactors::kColumns), false}};
  for (const Encoding encoding : level_encodings()) {
    for (const MadeUpFactors& matrix : cases)
      ASSERT_EQ(matrix.encode(encoding), scalar_feedback(encoding, matrix.rows())) << encoding.name();
  }
}

TEST_P(Feedback, WeighsErrorsByTheFactors) {
  const MadeUpFactors matrix(gaussian(3 * MadeUpFactors::kColumns, 2), false);
  const FeedbackRows rows = matrix.rows();
  std::vector<double> actual(rows.count);
  weigh_errors(rows, actual);
  for (size_t row = 0; row < rows.count; ++row) {
    std::vector<float> errors(rows.columns);
    rows.read_row(row, errors.data());
    const auto error_at = [&](size_t place) {
      return double{errors[static_cast<size_t>(rows.column_factors.order[place / 32]) * 32 + place % 32]};
    };
    double expected = 0;
    for (size_t position = 0; position < rows.columns / 32; ++position) {
      const size_t earlier = position % MadeUpFactors::kSpanStrips * 32;
      std::vector<float> moments(1024);
      std::vector<uint16_t> feedback(earlier * 32);
      rows.column_factors.read(position, moments, feedback);
      double residuals[32];
      for (size_t j = 0; j < 32; ++j) residuals[j] = error_at(32 * position + j);
      for (size_t i = 0; i < feedback.size(); ++i)
        residuals[i % 32] +=
            error_at(32 * position - earlier + i / 32) * std::bit_cast<float>(uint32_t{feedback[i]} << 16);
      for (size_t i = 0; i < 1024; ++i) expected += residuals[i / 32] * moments[i] * residuals[i % 32];
    }
    EXPECT_NEAR(actual[row], expected, 1e-4 * expected);
  }
}

TEST_P(Feedback, LosesLessThanAnImportanceMatrixDoes) {
  const std::vector<float> values = gaussian(16 * MadeUpFactors::kColumns, 3);
  const MadeUpFactors matrix(values, false);
  const auto loss_of = [&](std::vector<float> errors) {
    std::ranges::transform(errors, values, errors.begin(), std::minus());
    std::vector<double> losses(16);
    weigh_errors(MadeUpFactors(errors, false).rows(), losses);
    return std::accumulate(losses.begin(), losses.end(), 0.0);
  };
  std::vector<float> importance(MadeUpFactors::kColumns);
  for (size_t i = 0; i < importance.size(); ++i) {
    const auto strip = static_cast<size_t>(matrix.rows().column_factors.order[i / 32]);
    importance[32 * strip + i % 32] = strip_moments(i / 32)[i % 32 * 33];
  }
  for (const Encoding encoding : level_encodings()) {
    Bytes bytes(encoding.nbytes(values.size()));
    const EncodingSpec& spec = encoding.spec();
    spec.encode_weighted != nullptr
        ? spec.encode_weighted({values.data(), 16, importance.size(), importance.data()}, bytes.data())
        : spec.encode(values.data(), values.size(), bytes.data());
    const auto plain = Tensor::from_bytes("w", encoding, {16, importance.size()}, bytes).to_vector<float>();
    EXPECT_LT(loss_of(matrix.encode(encoding)), 0.5 * loss_of(plain)) << encoding.name();
  }
}

TEST_P(Feedback, SingularMomentsGiveSoundValues) {
  const std::vector<float> values = gaussian(256, 4);
  const int32_t order[] = {0, 1, 2, 3, 4, 5, 6, 7};
  for (const Encoding encoding : level_encodings()) {
    for (const float entry : {0.0F, 1.0F, 1e-44F, 3e38F, -1.0F}) {
      const auto read = [entry](size_t, std::span<float> moments, std::span<uint16_t>) {
        std::ranges::fill(moments, entry);
      };
      const auto read_row = [&](size_t, float* out) { std::ranges::copy(values, out); };
      Bytes bytes(encoding.nbytes(256));
      ASSERT_EQ(encode_with_feedback(encoding, {1, 256, read_row, {order, 1, read}}, bytes.data()).fault, Fault::kNone);
      const auto decoded = Tensor::from_bytes("w", encoding, {1, 256}, bytes).to_vector<float>();
      for (size_t i = 0; i < 256; ++i)
        ASSERT_LT(std::abs(decoded[i] - values[i]), 3) << encoding.name() << " " << entry;
    }
  }
}

TEST_P(Feedback, RefusesWhatABlockCannotStore) {
  for (const Encoding encoding : level_encodings()) {
    for (const float bad : {std::nanf(""), -std::numeric_limits<float>::infinity(), 1e9F, -1e9F, 3e38F}) {
      std::vector<float> values = gaussian(2 * MadeUpFactors::kColumns, 5);
      values[700] = bad;
      Bytes bytes(encoding.nbytes(values.size()));
      EXPECT_EQ(encode_with_feedback(encoding, MadeUpFactors(values, false).rows(), bytes.data()).fault,
                std::isfinite(bad) ? Fault::kScaleOverflow : Fault::kNotFinite)
          << encoding.name() << " " << bad;
    }
  }
}

TEST(LevelOrder, WeightedResidualsAddUpToTheLoss) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const size_t group_size = seed % 2 == 0 ? 16 : 32;
    const std::vector<float> moments = strip_moments(seed);
    const LevelOrder order = order_levels(moments.data(), group_size);
    const std::vector<float> errors = gaussian(32, 100 + seed);
    double loss = 0;
    for (size_t i = 0; i < 1024; ++i) loss += double{errors[i / 32]} * moments[i] * errors[i % 32];
    double residuals[32];
    double sum = 0;
    for (size_t i = 0; i < 32; ++i) {
      EXPECT_EQ(order.columns[i] / group_size, order.columns[i / group_size * group_size] / group_size);
      residuals[i] = errors[order.columns[i]];
      for (size_t earlier = 0; earlier < i; ++earlier) residuals[i] += residuals[earlier] * order.shares[i][earlier];
      sum += order.weights[i] * residuals[i] * residuals[i];
    }
    EXPECT_NEAR(sum * moments[order.columns[0] * 33], loss, 1e-4 * loss);
  }
}

}  // namespace
}  // namespace ferry::test
