#include "targets/gguf/quantization.h"

#include <algorithm>

#include "base/fail.h"
#include "encodings/spec.h"
#include "models/gguf/llama_quantize.h"
#include "tensor/geometry.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {

using llama_quantize::Role;

GgufQuantization::GgufQuantization(const ConvertOptions& options, const Metadata* model,
                                   std::span<const Tensor> tensors)
    : options_(options),
      mix_(llama_quantize::find_mix(options.quantize)),
      overrides_(options, llama_quantize::find_type),
      imatrix_(open_imatrix(options)) {
  if (model != nullptr) mixer_.emplace(mix_, *model, tensors, !imatrix_.entries.empty());
}

std::optional<OutputTensor> GgufQuantization::choose(const Tensor& tensor) {
  if (!touches(tensor)) return std::nullopt;
  const Encoding wanted = wanted_type(tensor);
  OutputTensor output{tensor, wanted};
  if (!rows_hold_whole_blocks(tensor.shape(), wanted)) {
    if (!mixer_) {
      unfit_[fmt::format("{} needs rows that are a multiple of {}", wanted.name(), wanted.block_values())].push_back(
          tensor.name());
      return std::nullopt;
    }
    // A fallback is a part of the mix, and the report lists it.
    output.encoding = fitting_type(tensor.shape(), wanted);
    used_dtype_ = used_dtype_ || !output.encoding.is_quantized();
    output.fallback_from = wanted;
  }
  touched_any_ = true;
  used_base_ = used_base_ || wanted == mix_.base;

  if (tensor.encoding() == output.encoding) return output;
  check_requantizing(tensor, output.encoding, options_);
  output.pass_options.importance = importance_for(tensor, output.encoding);
  return output;
}

bool GgufQuantization::touches(const Tensor& tensor) const {
  if (!is_floating(tensor.encoding())) return false;
  if (options_.leave_output_tensor && llama_quantize::role_of(tensor.name()) == Role::kHead) return false;
  return mixer_ ? llama_quantize::is_quantizable(tensor) : tensor.shape().size() >= 2;
}

Encoding GgufQuantization::wanted_type(const Tensor& tensor) {
  const auto overridden = [&](Role role) {
    const std::optional<Encoding> type = overrides_.for_role(role);
    if (type) overridden_.push_back(role);
    return type;
  };
  const Role role = llama_quantize::role_of(tensor.name());
  if (const auto type = overridden(role)) return *type;
  if (!mixer_) return overrides_.for_name(tensor.name()).value_or(mix_.base);
  if (options_.pure || !mix_.base.is_quantized()) return mix_.base;
  if (const auto type = overrides_.for_name(tensor.name())) return *type;
  if (const auto type = overridden(mixer_->role_in_mix(tensor.name()))) return *type;
  return mixer_->next(tensor);
}

Encoding GgufQuantization::fitting_type(const Shape& shape, Encoding wanted) const {
  const std::optional<Encoding> fallback = llama_quantize::fallback_for(wanted);
  return fallback && rows_hold_whole_blocks(shape, *fallback) ? *fallback : options_.dtype.value_or(DType::kF16);
}

std::shared_ptr<const Importance> GgufQuantization::importance_for(const Tensor& tensor, Encoding type) {
  const Role role = llama_quantize::role_of(tensor.name());
  const bool weighted = type.spec().encode_weighted != nullptr;
  if (const auto found = imatrix_.entries.find(tensor.name()); found != imatrix_.entries.end()) {
    // llama-quantize passes over an embedding's entry of the wrong length, which older files have.
    if (!mixer_ || role != Role::kEmbedding || found->second->fits(tensor.shape())) {
      found->second->check(tensor);
      used_importance_ = used_importance_ || weighted;
      return weighted ? found->second : nullptr;
    }
    warn(options_.on_warning, "the importance matrix has the wrong length for {}, which is quantized without it",
         quote(tensor.name()));
  }
  if (!weighted || role == Role::kHead || role == Role::kEmbedding) return nullptr;  // Those seldom have an entry.
  const bool needed = mixer_ && mix_.needs_importance && type == mix_.base;
  (needed ? lacking_importance_ : without_importance_).push_back(tensor.name());
  if (needed && !options_.dry_run) throw Error(lack_of_importance());  // A dry run can still give the size.
  return nullptr;
}

std::string GgufQuantization::lack_of_importance() const {
  return fmt::format("{} needs an importance matrix for {}; give --imatrix one that has {}, or choose Q2_K", mix_.name,
                     quote_some(lacking_importance_), lacking_importance_.size() == 1 ? "it" : "them");
}

void GgufQuantization::warn_of_departures() const {
  const WarningHandler& handler = options_.on_warning;
  for (const auto& [what, names] : unfit_) warn(handler, "not quantized, as {}: {}", what, quote_some(names));
  if (!lacking_importance_.empty()) warn(handler, "this job would fail: {}", lack_of_importance());
  if (!without_importance_.empty() && !imatrix_.entries.empty()) {
    warn(handler, "the importance matrix has no entry for these, which are quantized without one: {}",
         quote_some(without_importance_));
  } else if (!imatrix_.entries.empty() && !used_importance_) {
    warn(handler, "--imatrix changes no tensor: none that it has an entry for gets a type that uses one");
  }
  if (mixer_ && options_.dtype && !used_dtype_) {
    warn(handler, "--dtype has no effect: with --quantize on a model, it is only for rows that fit no block");
  }

  if (mixer_ && overrides_.has_patterns() && (options_.pure || !mix_.base.is_quantized())) {
    warn(handler,
         "with {}, --tensor-type has no effect on a model, as in llama-quantize; name a mix, and end with "
         "--tensor-type .={}",
         options_.pure ? "--pure" : fmt::format("--quantize {}", mix_.name), mix_.base.name());
  } else if (!options_.tensor_type_file.empty() && !overrides_.has_patterns()) {
    warn(handler, "{} has no PATTERN=TYPE in it", printable(without_secrets(options_.tensor_type_file)));
  } else {
    overrides_.warn_of_unused(handler);
  }
  for (const auto& [role, flag] :
       {std::pair(Role::kHead, "--output-tensor-type"), {Role::kEmbedding, "--token-embedding-type"}}) {
    if (overrides_.for_role(role) && std::ranges::count(overridden_, role) == 0)
      warn(handler, "{} gave no tensor its type", flag);
  }
  if (options_.leave_output_tensor && mixer_ && mixer_->tied()) {
    warn(handler, "--leave-output-tensor has no effect, as the embedding is the head too; see --token-embedding-type");
  }

  if (!touched_any_) {
    warn(handler, "--quantize found no tensor to quantize");
  } else if (!used_base_ && !overrides_.has_patterns()) {
    warn(handler, "{} gives no tensor of this source the type {}; --pure gives it to all", mix_.name, mix_.base.name());
  }
}

}  // namespace ferry
