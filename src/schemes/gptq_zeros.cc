// Two things in the data tell v1 from v2. The "label" is the format that the config names.
//
// - Every zero point of a symmetric layer is 2^(bits - 1). If all stored ones are that, the layer is v2, and if all are
//   one less, it is v1. This is exact, so it overrules the label.
// - The rows of a trained layer have means near 0. So in an asymmetric layer, a row's codes exceed their stored zero
//   points by 1 on average under v1, and by 0 under v2. This is statistical: it stands in for a missing label, and a
//   label that it contradicts is an error. With 8 bits, one step is too small to show in a row's mean.
#include "schemes/gptq_zeros.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "base/fail.h"

namespace ferry::schemes {
namespace {

constexpr std::string_view kUnlabelled =
    "no config says whether GPTQ's zero points are v1 or v2, and the data does not tell, so every weight may be off by "
    R"(one step; put the config beside the weights, or add --quantization-config '{"checkpoint_format": "gptq"}' for )"
    R"(v1, or "gptq_v2")";
constexpr std::string_view kLooksLikeV2 =
    "the config says that GPTQ's zero points are v1, but the weights are centred on 0 only as v2; choose with "
    R"(--quantization-config '{"checkpoint_format": "gptq_v2"}', or "gptq")";
constexpr std::string_view kLooksLikeV1 =
    "the config says that GPTQ's zero points are v2, but the weights are centred on 0 only as v1; choose with "
    R"(--quantization-config '{"checkpoint_format": "gptq"}', or "gptq_v2")";
constexpr std::string_view kWrapped =
    "some zero points are 0, which GPTQ's v1 cannot store: each library changes their neighbours in its own way, and "
    "the config does not say that GPTQModel, whose way tensorferry follows, wrote the file";

struct Verdict {
  GptqFormat format;
  std::string_view doubt = {};
};

struct ZeroSurvey {
  float least = HUGE_VALF;
  float greatest = 0;
  // Whether a stored zero point is all ones, which is how v1 stores 0, and the next zero point may have been changed as
  // a result. See `add_row`.
  bool wraps = false;
};

class GptqData final : public TensorData {
 public:
  GptqData(GptqReadings readings, const GptqConfig& config, std::string where, bool allow_inexact)
      : TensorData(readings.as_v1->shape(), DType::kF32),
        readings_(std::move(readings)),
        config_(config),
        where_(std::move(where)),
        allow_inexact_(allow_inexact) {}

  std::unique_ptr<TensorReader> open(const ReadContext& context) const override {
    const Verdict verdict = verdict_for(context);
    if (!verdict.doubt.empty()) {
      inexact(Leniency{allow_inexact_}, "{}: {}", where_, verdict.doubt);
      if (context.on_doubt) context.on_doubt(verdict.doubt);
    }
    return (verdict.format == GptqFormat::kV1 ? readings_.as_v1 : readings_.as_v2)->open(context);
  }

  void list_reads(const Box& box, ReadList& reads) const override {
    if (!is_decided_ && box.shape != shape()) list_all_reads(*readings_.stored_zeros, reads);
    readings_.as_v2->list_reads(box, reads);
  }

 private:
  // Threads that get here together each compute the same verdict, and the first of them caches it.
  Verdict verdict_for(const ReadContext& context) const {
    if (is_decided_) return verdict_;
    const Verdict verdict = decide(context);
    if (!is_claimed_.exchange(true)) {
      verdict_ = verdict;
      is_decided_ = true;
    }
    return verdict;
  }

  Verdict decide(const ReadContext& context) const {
    const ZeroSurvey zeros = survey_zeros(context);
    const bool are_equal = zeros.least == zeros.greatest;
    const auto middle = static_cast<float>(1U << (readings_.bits - 1));
    if (are_equal && config_.symmetric != false) {
      if (zeros.least == middle) return {GptqFormat::kV2};
      if (zeros.least == middle - 1) return {GptqFormat::kV1};
    }
    const bool asks_codes = !are_equal && !config_.format_is_forced && readings_.bits <= 4;
    const std::optional<GptqFormat> centred = asks_codes ? centring_format(context) : std::nullopt;
    if (!config_.format && !centred) return {GptqFormat::kV1, kUnlabelled};
    const GptqFormat format = config_.format.value_or(centred.value_or(GptqFormat::kV1));
    if (centred && centred != format) return {format, format == GptqFormat::kV1 ? kLooksLikeV2 : kLooksLikeV1};
    return {format, format == GptqFormat::kV1 && zeros.wraps && !config_.by_gptqmodel ? kWrapped : ""};
  }

  ZeroSurvey survey_zeros(const ReadContext& context) const {
    constexpr uint64_t kMostValues = 64 << 10;
    const Shape& whole = readings_.stored_zeros->shape();
    const uint64_t width = std::min(whole[1], kMostValues);
    const uint64_t height = std::min(whole[0], kMostValues / width);
    ReadContext twice = context.for_part();
    twice.twice = true;
    const std::unique_ptr<TensorReader> reader = readings_.stored_zeros->open(twice);
    std::vector<float> room(height * width);
    ZeroSurvey survey;
    for (uint64_t row = 0; row < whole[0]; row += height) {
      for (uint64_t column = 0; column < whole[1]; column += width) {
        if (context.poll) context.poll();
        const Box box{{row, column}, {std::min(height, whole[0] - row), std::min(width, whole[1] - column)}};
        const std::span<float> zeros = std::span(room).first(element_count(box.shape));
        reader->read(box, std::as_writable_bytes(zeros));
        for (size_t at = 0; at < zeros.size(); at += box.shape[1]) add_row(zeros.subspan(at, box.shape[1]), survey);
      }
    }
    return survey;
  }

  // Adds a run of zero points, which starts on a word boundary, to the survey. Libraries store a 0 in v1 differently:
  // GPTQModel borrows from the word's next field, AutoGPTQ sets all the later fields to ones, and others leave the
  // later fields alone. With 3 bits, GPTQModel leaves them alone too.
  void add_row(std::span<const float> zeros, ZeroSurvey& survey) const {
    const auto [least, greatest] = std::ranges::minmax(zeros);
    survey.least = std::min(survey.least, least);
    survey.greatest = std::max(survey.greatest, greatest);
    const auto all_ones = static_cast<float>((1U << readings_.bits) - 1);
    for (size_t i = 1; greatest == all_ones && !survey.wraps && i < zeros.size(); ++i) {
      const bool may_be_changed =
          readings_.bits == 3 ? zeros[i] == all_ones : i * readings_.bits % readings_.word_bits != 0;
      survey.wraps = zeros[i - 1] == all_ones && may_be_changed;
    }
  }

  // Samples up to 128 rows. Returns the format, if any, in which three quarters of those rows have a mean that is
  // within a third of a quantization step of 0.
  std::optional<GptqFormat> centring_format(const ReadContext& context) const {
    constexpr uint64_t kFewest = 32;
    const Box box{{0, 0}, {std::min<uint64_t>(shape()[0], 128), std::min<uint64_t>(shape()[1], 1024)}};
    if (box.shape[0] < kFewest || box.shape[1] < kFewest) return std::nullopt;
    ReadContext twice = context.for_part(box);
    twice.twice = true;
    std::vector<float> offsets(element_count(box.shape));
    readings_.offsets->open(twice)->read(box, std::as_writable_bytes(std::span(offsets)));
    uint64_t near_one = 0;
    uint64_t near_zero = 0;
    for (size_t at = 0; at < offsets.size(); at += box.shape[1]) {
      const auto row = std::span(offsets).subspan(at, box.shape[1]);
      const double mean = std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(row.size());
      near_one += 3 * std::abs(mean - 1) < 1 ? 1U : 0U;
      near_zero += 3 * std::abs(mean) < 1 ? 1U : 0U;
    }
    if (4 * std::max(near_one, near_zero) < 3 * box.shape[0]) return std::nullopt;
    return near_one > near_zero ? GptqFormat::kV1 : GptqFormat::kV2;
  }

  GptqReadings readings_;
  GptqConfig config_;
  std::string where_;
  bool allow_inexact_;
  mutable std::atomic<bool> is_claimed_ = false;
  mutable std::atomic<bool> is_decided_ = false;
  mutable Verdict verdict_{GptqFormat::kV1};
};

}  // namespace

TensorDataPtr gptq_data(GptqReadings readings, const GptqConfig& config, std::string where, bool allow_inexact) {
  return std::make_shared<GptqData>(std::move(readings), config, std::move(where), allow_inexact);
}

}  // namespace ferry::schemes
