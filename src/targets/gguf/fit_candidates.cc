#include "targets/gguf/fit_candidates.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "encodings/ggml.h"
#include "encodings/plain.h"
#include "formats/gguf/gguf.h"
#include "models/gguf_keys.h"
#include "targets/gguf/calibration.h"
#include "targets/gguf/fit_priors.h"
#include "targets/gguf/llama_types.h"
#include "targets/repacked.h"
#include "tensor/value.h"

namespace ferry::gguf {
namespace {

// The priors are rough, so a tensor that a calibration lacks is taken to be this much more sensitive than they say.
constexpr double kCautionWithoutMoments = 4;

struct FitType {
  Encoding type;
  double usual_error;
};

// The ternary types and mxfp4 are left out. They are for models that were trained in them. bf16 is listed with the
// error of f16 so that both are measured, as many weights in f32 have been widened from it.
std::span<const FitType> fit_types() {
  static const FitType types[] = {
      {kIQ1_S, 0.22},       {kIQ1_M, 0.19},   {kIQ2_XXS, 0.12},  {kIQ2_XS, 0.09},   {kIQ2_S, 0.07},
      {kQ2_K, 0.075},       {kIQ3_XXS, 0.04}, {kQ3_K, 0.022},    {kIQ3_S, 0.024},   {kIQ4_XS, 0.0059},
      {kQ4_0, 0.0068},      {kQ4_K, 0.005},   {kIQ4_NL, 0.0057}, {kQ4_1, 0.005},    {kQ5_K, 0.0013},
      {kQ5_0, 0.0017},      {kQ5_1, 0.0012},  {kQ6_K, 0.00031},  {kQ8_0, 0.000028}, {DType::kF16, 4e-8},
      {DType::kBF16, 4e-8},
  };
  return types;
}

// Returns the stored type, or else the narrowest that llama.cpp computes with and that holds the values.
Encoding exact_type_of(const Tensor& tensor) {
  const Encoding stored = tensor.encoding();
  if (stored.is_quantized()) return row_for(types(), stored) != nullptr ? stored : DType::kF32;
  if (llama_quantize::plain_mix(stored.dtype()) != nullptr) return stored;
  for (const DType wider : exact_widenings(stored.dtype())) {
    if (llama_quantize::plain_mix(wider) != nullptr) return wider;
  }
  return DType::kF32;
}

// Other tensors than a model's may have another alignment, which the planning of the files then makes up for.
uint64_t alignment_of(const TypeRequest& request) {
  const Value* given = request.model != nullptr ? request.model->find(kAlignmentKey) : nullptr;
  return std::max<uint64_t>(as_count(given).value_or(kDefaultAlignment), 1);
}

class CandidateFinder {
 public:
  explicit CandidateFinder(const TypeRequest& request)
      : request_(request),
        quantize_(request.options.quantize.value()),
        patterns_(quantize_.patterns),
        priors_(request),
        is_tied_(request.model != nullptr && llama_quantize::has_tied_head(request.tensors)),
        alignment_(alignment_of(request)) {}

  bool is_pinned(const Tensor& tensor) {
    using llama_quantize::Role;
    const Role role = llama_quantize::role_of(tensor.name());
    if (role == Role::kHead && (quantize_.leave_output_tensor || quantize_.output_tensor_type)) return true;
    if (role == Role::kEmbedding && (quantize_.token_embedding_type || (is_tied_ && quantize_.output_tensor_type)))
      return true;
    return patterns_.match(tensor.name()).has_value();
  }

  FitTensor describe(const Tensor& tensor) const {
    const Encoding exact = exact_type_of(tensor);
    FitTensor result{{tensor}, {}, 0};
    if (!is_held_by_its_blocks(tensor, request_)) {
      result.subject = {tensor, weighting_for(tensor, kQ4_0, request_).importance, moments_of(tensor, request_)};
      for (const auto& [type, usual_error] : fit_types()) {
        if (size_in(tensor, type) >= size_in(tensor, exact)) continue;
        const auto [importance, moments] = weighting_for(tensor, type, request_);
        if ((importance || moments || !needs_entry(tensor, type)) && !spoils_type_layer(tensor, type))
          result.candidates.push_back({{type, importance, moments}, size_in(tensor, type), usual_error});
      }
    }
    if (!result.candidates.empty() && !result.subject.moments)
      result.prior = priors_.of(tensor) * (request_.imatrix.moments.empty() ? 1 : kCautionWithoutMoments);
    result.candidates.push_back({{exact}, size_in(tensor, exact), 0});
    return result;
  }

 private:
  // The size is saturated if the rows do not fit the type.
  uint64_t size_in(const Tensor& tensor, Encoding type) const {
    return rows_hold_whole_blocks(tensor.shape(), type) ? round_up(type.nbytes(tensor.size()), alignment_) : kSaturated;
  }

  bool needs_entry(const Tensor& tensor, Encoding type) const {
    return needs_importance(type) ||
           (!llama_quantize::is_head_or_embedding(tensor.name()) &&
            llama_quantize::requires_importance(llama_quantize::find_mix(quantize_.name), type));
  }

  // A cross-encoder's extra layer needs a code for 0, which the IQ types lack.
  bool spoils_type_layer(const Tensor& tensor, Encoding type) const {
    return request_.model != nullptr && request_.model->contains(gguf_keys::kTypeLayer) &&
           type.name().starts_with("iq") &&
           (llama_quantize::is_head_or_embedding(tensor.name()) || llama_quantize::block_of(tensor.name()) == 0);
  }

  const TypeRequest& request_;
  const QuantizeOptions& quantize_;
  TypePatterns patterns_;
  FitPriors priors_;
  bool is_tied_;
  uint64_t alignment_;
};

}  // namespace

bool is_typed_by_mix(const Tensor& tensor, const TypeRequest& request) {
  if (!is_floating(tensor.encoding())) return false;
  if (request.model == nullptr) return tensor.shape().size() >= 2;
  return llama_quantize::is_quantizable(tensor) && !llama_quantize::is_kept_in(*request.model, tensor.name());
}

bool is_held_by_its_blocks(const Tensor& tensor, const TypeRequest& request) {
  return tensor.encoding().is_quantized() && !request.options.quantize.value().allow_requantize &&
         (!request.is_translated || is_repacked(tensor, request));
}

std::vector<FitTensor> tensors_to_fit(const TypeRequest& request) {
  check_calibration(request);
  CandidateFinder finder(request);
  std::vector<FitTensor> tensors;
  for (const Tensor& tensor : request.tensors) {
    if (is_typed_by_mix(tensor, request) && !finder.is_pinned(tensor)) tensors.push_back(finder.describe(tensor));
  }
  return tensors;
}

}  // namespace ferry::gguf
