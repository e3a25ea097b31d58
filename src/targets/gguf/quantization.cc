// --quantize for GGUF, with llama-quantize's options. A tensor's type is decided in three steps:
//
// 1. An option that names the tensor's type wins: --token-embedding-type, --output-tensor-type or --tensor-type.
//    With neither such an option nor --pure, the blocks that a translation has repacked stay as they are.
// 2. In a model, the mix gives the remaining matrices their types (llama_types.h). Other sources get the base type.
// 3. If the tensor's rows are not whole blocks of that type, a model's tensor falls back to a type with smaller blocks,
//    and any other tensor is not quantized.
//
// A job whose types need entries that the importance matrix lacks is refused once all types are known.
#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.h"
#include "encodings/spec.h"
#include "targets/gguf/calibration.h"
#include "targets/gguf/imatrix.h"
#include "targets/gguf/llama_types.h"
#include "targets/gguf/missing_importance.h"
#include "targets/gguf/target.h"
#include "targets/repacked.h"
#include "tensor/geometry.h"
#include "tensor/value.h"
#include "tensorferry/detail/frontend.h"

namespace ferry::gguf {
namespace {

using llama_quantize::Role;
using llama_quantize::role_of;

class MixAssigner {
 public:
  MixAssigner(const TypeRequest& request, const QuantizeOptions& quantize)
      : request_(request),
        quantize_(quantize),
        on_warning_(request.options.on_warning),
        mix_(llama_quantize::find_mix(quantize.name)),
        patterns_(quantize.patterns),
        imatrix_(request.imatrix),
        is_model_(request.model != nullptr),
        is_tied_(llama_quantize::has_tied_head(request.tensors)),
        base_(is_model_ ? mix_.base : llama_quantize::loose_type(mix_)) {}

  Assignment assign() {
    const std::span<const Tensor> tensors = request_.tensors;
    std::vector<std::optional<Encoding>> types(tensors.size());
    std::vector<size_t> left_to_mix;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (!is_candidate(tensors[i])) continue;
      types[i] = type_without_mix(tensors[i]);
      if (!types[i]) left_to_mix.push_back(i);
    }
    if (is_model_) llama_quantize::apply_mix(mix_, *request_.model, tensors, left_to_mix, has_imatrix(), types);

    Assignment result{.outputs = {}, .keys = keys_of(imatrix_)};
    for (size_t i = 0; i < tensors.size(); ++i)
      result.outputs.push_back(types[i] ? output_for(tensors[i], *types[i]) : std::vector<OutputTensor>());
    refuse_missing_importance(lacking_importance_, request_);
    warn_of_tensors();
    warn_of_idle_options();
    return result;
  }

 private:
  bool has_imatrix() const { return !imatrix_.entries.empty(); }
  // Whether the job has --pure or a float mix such as F16. For such a job on a model, llama-quantize ignores both the
  // mix's rules and --tensor-type.
  bool is_uniform() const { return quantize_.pure || !mix_.base.is_quantized(); }

  bool is_candidate(const Tensor& tensor) const {
    if (!is_floating(tensor.encoding())) return false;
    if (quantize_.leave_output_tensor && role_of(tensor.name()) == Role::kHead) return false;
    if (!is_model_) return tensor.shape().size() >= 2;
    return llama_quantize::is_quantizable(tensor) && !llama_quantize::is_kept_in(*request_.model, tensor.name());
  }

  std::optional<Encoding> type_for_role(Role role) {
    if (role != Role::kHead && role != Role::kEmbedding) return std::nullopt;
    (role == Role::kHead ? met_head_ : met_embedding_) = true;
    return role == Role::kHead ? quantize_.output_tensor_type : quantize_.token_embedding_type;
  }

  // Returns the type that the options give a tensor, or nothing if the mix's rules must decide.
  std::optional<Encoding> type_without_mix(const Tensor& tensor) {
    const Role role = role_of(tensor.name());
    if (const auto type = type_for_role(role)) return type;
    if (!is_model_) return patterns_.match(tensor.name()).value_or(base_);
    if (is_repacked(tensor, request_) && !quantize_.pure) {
      const std::optional<Encoding> named = is_uniform() ? std::nullopt : patterns_.match(tensor.name());
      return named.value_or(tensor.encoding());
    }
    if (is_uniform()) return base_;
    if (const auto type = patterns_.match(tensor.name())) return type;
    return role == Role::kEmbedding && is_tied_ ? type_for_role(Role::kHead) : std::nullopt;
  }

  std::vector<OutputTensor> output_for(const Tensor& tensor, Encoding wanted) {
    OutputTensor output{tensor, wanted};
    if (!rows_hold_whole_blocks(tensor.shape(), wanted)) {
      if (!is_model_) {
        const auto reason =
            fmt::format("{} needs rows that are a multiple of {}", wanted.name(), wanted.block_values());
        unfit_[reason].push_back(tensor.name());
        return {};
      }
      // Falling back is normal for a mix, so there is no warning. The job's report lists each fallback.
      const std::optional<Encoding> fallback = llama_quantize::fallback_for(wanted);
      const bool fits = fallback && rows_hold_whole_blocks(tensor.shape(), *fallback);
      output.encoding = fits ? *fallback : request_.options.dtype.value_or(DType::kF16);
      output.fallback_from = wanted;
      used_dtype_ = used_dtype_ || !fits;
    }
    assigned_any_ = true;
    used_base_ = used_base_ || wanted == base_;
    if (tensor.encoding() != output.encoding) {
      check_requantizing(tensor, output.encoding, request_);
      Weighting weighting = weighting_for(tensor, output.encoding, request_);
      if (!weighting.importance && !weighting.moments) note_lack_of_importance(tensor, output.encoding);
      output.pass_options.importance = std::move(weighting.importance);
      output.pass_options.moments = std::move(weighting.moments);
    }
    return {output};
  }

  // Some types have no encoder without importance. In a model's layers, llama-quantize demands it for more types.
  bool needs_entry(const Tensor& tensor, Encoding type) const {
    return needs_importance(type) || (is_model_ && !llama_quantize::is_head_or_embedding(tensor.name()) &&
                                      llama_quantize::requires_importance(mix_, type));
  }

  // Keeps a tensor that is encoded with neither importance nor moments for the refusal or the warning that it is due.
  void note_lack_of_importance(const Tensor& tensor, Encoding type) {
    const auto found = imatrix_.entries.find(request_.pruning.former_name(tensor.name()));
    if (found != imatrix_.entries.end()) {
      if (found->second->fits(tensor.shape())) return;
      warn(on_warning_, "the importance matrix has the wrong length for {}, which is quantized without it",
           quote(tensor.name()));
    }
    if (needs_entry(tensor, type)) {
      lacking_importance_.push_back({tensor, type});
    } else if (type.spec().encode_weighted != nullptr && !llama_quantize::is_head_or_embedding(tensor.name())) {
      without_importance_.push_back(tensor.name());  // The head and the embedding seldom have an entry.
    }
  }

  // Warns about tensors that are not quantized, or that are quantized without an entry in the importance matrix.
  void warn_of_tensors() const {
    for (const auto& [reason, names] : unfit_) warn(on_warning_, "not quantized, as {}: {}", reason, quote_some(names));
    if (has_imatrix() && !without_importance_.empty()) {
      warn(on_warning_, "the importance matrix has no entry for these, which are quantized without one: {}",
           quote_some(without_importance_));
    }
    const auto layers = is_model_ ? as_count(llama_quantize::block_count(*request_.model)) : std::nullopt;
    const auto is_beyond = [&](const auto& entry) {
      return std::cmp_greater_equal(llama_quantize::block_of(entry.first), *layers);
    };
    if (layers && std::ranges::any_of(imatrix_.entries, is_beyond)) {
      warn(on_warning_,
           "the importance matrix has more layers than the model's {}; if others than the last were pruned since it "
           "was made, give the whole model and --prune-layers, so that each layer gets its own entries",
           *layers);
    }
  }

  // Warns about each option that changed no tensor.
  void warn_of_idle_options() const {
    if (is_model_ && request_.options.dtype && !used_dtype_)
      warn(on_warning_, "--dtype has no effect: with --quantize on a model, it is only for rows that fit no block");
    if (is_model_ && !patterns_.empty() && is_uniform()) {
      warn(on_warning_,
           "with {}, --tensor-type has no effect on a model, as in llama-quantize; name a mix, and end with "
           "--tensor-type .={}",
           quantize_.pure ? "--pure" : fmt::format("--quantize {}", mix_.name), mix_.base.name());
    } else if (!quantize_.tensor_type_file.empty() && patterns_.empty()) {
      warn(on_warning_, "{} has no PATTERN=TYPE in it", printable(without_secrets(quantize_.tensor_type_file)));
    } else {
      patterns_.warn_of_unmatched(on_warning_);
    }
    if (quantize_.output_tensor_type && !met_head_) warn(on_warning_, "--output-tensor-type gave no tensor its type");
    if (quantize_.token_embedding_type && !met_embedding_)
      warn(on_warning_, "--token-embedding-type gave no tensor its type");
    if (quantize_.leave_output_tensor && is_model_ && is_tied_) {
      warn(on_warning_,
           "--leave-output-tensor has no effect, as the embedding is the head too; see --token-embedding-type");
    }
    if (!assigned_any_) {
      warn(on_warning_, "--quantize found no tensor to quantize");
    } else if (!used_base_ && patterns_.empty()) {
      warn(on_warning_, "{} gives no tensor of this source the type {}; --pure gives it to all", mix_.name,
           base_.name());
    }
  }

  const TypeRequest& request_;
  const QuantizeOptions& quantize_;
  const WarningHandler& on_warning_;
  const llama_quantize::Mix& mix_;
  TypePatterns patterns_;
  const Imatrix& imatrix_;
  const bool is_model_;
  const bool is_tied_;
  const Encoding base_;
  std::vector<OutputTensor> lacking_importance_;

  // The remaining members are only for the warnings.
  std::map<std::string, std::vector<std::string>> unfit_;  // The tensors whose rows fit no block, by the reason.
  std::vector<std::string> without_importance_;
  bool met_head_ = false;
  bool met_embedding_ = false;
  bool assigned_any_ = false;
  bool used_base_ = false;
  bool used_dtype_ = false;
};

// COPY ignores the options that choose types. Like llama-quantize, it still records the importance matrix.
Assignment assign_copy(const TypeRequest& request, const QuantizeOptions& quantize) {
  if (quantize.pure || !quantize.patterns.empty() || quantize.output_tensor_type || quantize.token_embedding_type)
    warn(request.options.on_warning, "COPY changes no tensor, whatever types the options give");
  return {.outputs = {}, .keys = keys_of(request.imatrix)};
}

std::vector<std::string> mix_names() {
  std::vector<std::string> names;
  for (const llama_quantize::Mix& mix : llama_quantize::all_mixes()) names.emplace_back(mix.name);
  return names;
}

std::string advice_for(std::string_view name) {
  const llama_quantize::Mix* mix = llama_quantize::mix_named(name);
  if (mix == nullptr) return {};
  if (mix->only_copy) return "llama-quantize's COPY; write a .gguf, or leave out --quantize to copy";
  return mix->base.is_quantized() ? fmt::format("{}; write a .gguf", mix->name)
                                  : "a mix; write a .gguf, or use --dtype";
}

QuantizeOptions check_mix(const ConvertOptions& options) {
  const llama_quantize::Mix& mix = llama_quantize::find_mix(options.quantize);
  if (mix.only_copy && options.dtype)
    fail<std::invalid_argument>("--quantize COPY keeps every type and --dtype changes them, so give only one");
  QuantizeOptions quantize(options, mix.base, llama_quantize::find_type);
  quantize.only_copy = mix.only_copy;
  return quantize;
}

Assignment assign_mix(const TypeRequest& request, const QuantizeOptions& quantize) {
  check_calibration(request);
  return quantize.only_copy ? assign_copy(request, quantize) : MixAssigner(request, quantize).assign();
}

}  // namespace

constexpr Quantizer kQuantizer{mix_names, advice_for, check_mix, assign_mix};

}  // namespace ferry::gguf
