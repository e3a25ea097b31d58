#include "targets/sbs/quantization.h"

#include "base/fail.h"
#include "encodings/sbs.h"
#include "formats/sbs/sbs.h"
#include "models/gemma_cpp/gemma_cpp.h"

namespace ferry {
namespace {

using llama_quantize::Role;

Encoding require_sbs_type(std::string_view name) {
  if (const std::optional<Encoding> type = find_sbs_type(name)) return *type;
  fail<std::invalid_argument>("sbs holds sfp, nuq, i8, bf16 and f32, and not {}", quote(name));
}

}  // namespace

std::optional<Encoding> find_sbs_type(std::string_view name) {
  const std::optional<Encoding> named = find_encoding(name);
  if (!named || sbs::type_of(as_block_type(*named)) == nullptr) return std::nullopt;
  return as_block_type(*named);
}

SbsQuantization::SbsQuantization(const ConvertOptions& options, bool model)
    : options_(options),
      base_(require_sbs_type(options.quantize)),
      overrides_(options, require_sbs_type),
      model_(model) {}

std::optional<OutputTensor> SbsQuantization::choose(const Tensor& tensor) {
  if (!is_floating(tensor.encoding()) || !(model_ ? gemma_cpp::may_quantize(tensor) : tensor.shape().size() >= 2))
    return std::nullopt;
  touched_any_ = true;
  const bool embedding = tensor.name() == gemma_cpp::kEmbedding;
  touched_embedding_ = touched_embedding_ || embedding;
  std::optional<Encoding> type = overrides_.for_role(embedding ? Role::kEmbedding : Role::kOther);
  if (!type) type = overrides_.for_name(tensor.name());
  const Encoding target = type.value_or(base_);
  check_requantizing(tensor, target, options_);
  return OutputTensor{tensor, target, {.may_scale = true}};
}

void SbsQuantization::warn_of_departures() const {
  const WarningHandler& handler = options_.on_warning;
  overrides_.warn_of_unused(handler);
  if (overrides_.for_role(Role::kEmbedding) && !touched_embedding_)
    warn(handler, "--token-embedding-type gave no tensor its type, as none is named {}", gemma_cpp::kEmbedding);
  if (!touched_any_) warn(handler, "--quantize found no tensor to quantize; it takes floats of two or more dimensions");
}

}  // namespace ferry
