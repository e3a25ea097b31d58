#include "models/lora/vocabulary.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "tensor/low_rank.h"
#include "tensor/pass.h"
#include "tensor/rearranged.h"

namespace ferry::lora {

uint64_t trained_vocabulary_size(const Tensor& embedding, const Change& change, const AdapterConfig& settings) {
  constexpr uint64_t kMostUntrainedRows = 1 << 12;  // An index that lies further out shows a wrong base model.
  if (const Tensor* whole = change.whole()) return whole->shape().empty() ? 0 : whole->shape()[0];
  const std::vector<uint64_t> tokens = settings.trained_tokens(change.module);
  uint64_t rows = embedding.shape()[0];
  const uint64_t most = rows + tokens.size() + kMostUntrainedRows;
  for (const uint64_t token : tokens) {
    if (token >= most) {
      fail<FormatError>("the adapter trains the token {}, and {} has {}; is this its base model?", token,
                        quote(embedding.name()), count_of(embedding.shape()[0], "row"));
    }
    rows = std::max(rows, token + 1);
  }
  return rows;
}

void resize_base(const Tensor& weight, uint64_t rows, Change& change, const AdapterConfig& settings,
                 const MergeOptions& options) {
  if (change.whole() != nullptr || weight.shape().size() != 2 || weight.size() == 0) return;
  check_conversion(weight, DType::kF32);
  const uint64_t old_rows = weight.shape()[0];
  if (rows <= old_rows) {
    change.base = weight.slice({{0, rows}});
    return;
  }
  std::set<uint64_t> trained;
  for (const uint64_t token : change.tokens ? settings.trained_tokens(change.module) : std::vector<uint64_t>()) {
    if (token >= old_rows && token < rows) trained.insert(token);
  }
  if (const uint64_t untrained = rows - old_rows - trained.size(); untrained != 0) {
    inexact(options,
            "training added {} to {} that the adapter does not hold, and the mean of the other rows would stand in; "
            "train those tokens there too, or save the resized model as the base",
            count_of(untrained, "random row"), quote(weight.name()));
  }
  change.base = concatenated({weight, {"", mean_rows_view(weight, rows - old_rows)}}, 0);
}

void check_was_not_tied(const Tensor& head, const Tensor& embedding, const MergeOptions& options) {
  constexpr uint64_t kRows = 16;
  constexpr double kMostNoise = 0.16;  // The relative squared error of 2-bit quantization stays below this.
  if (head.shape() != embedding.shape() || head.encoding() == embedding.encoding()) return;
  const std::vector<Range> sample = {
      {0, std::min(kRows, head.shape()[0]), static_cast<int64_t>(std::max<uint64_t>(head.shape()[0] / kRows, 1))}};
  const std::vector<float> one = head.slice(sample).to_vector<float>();
  const std::vector<float> other = embedding.slice(sample).to_vector<float>();
  double noise = 0;
  double signal = 0;
  for (size_t i = 0; i < one.size(); ++i) {
    noise += (double{one[i]} - other[i]) * (double{one[i]} - other[i]);
    signal += double{one[i]} * one[i];
  }
  if (noise >= kMostNoise * signal) return;
  inexact(options,
          "the GGUF's head is nearly its embedding, so the two may have been tied in training, and the head would lack "
          "the embedding's update; merge the adapter into the unquantized model");
}

}  // namespace ferry::lora
