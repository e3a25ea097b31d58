// --quantize for safetensors: NF4 and FP8, as transformers loads them.
//
// transformers replaces a model's linear layers with quantized ones before it reads the file, and skips only the
// modules that the config lists. So when the output is a model's folder, the set of quantized tensors has to be one
// that the config can describe. The assignment starts from all linear layers. It then leaves plain (unquantized) the
// layers that transformers cannot load, the layers with partial FP8 blocks, and the layers whose names transformers
// would confuse with a plain module's.
#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "encodings/folded.h"
#include "io/config_file.h"
#include "models/hf/transformers.h"
#include "schemes/config.h"
#include "schemes/encode.h"
#include "schemes/layer.h"
#include "targets/safetensors/target.h"
#include "tensor/transposed.h"

namespace ferry::safetensors {
namespace {

using schemes::kUsualSide;

constexpr uint64_t kSmallestSide = 32;

std::optional<Encoding> scheme_named(std::string_view name) {
  for (const Encoding type : {Encoding(kNf4), Encoding(kFp8)}) {
    if (lower_case(name) == type.name()) return type;
  }
  return std::nullopt;
}

// Parses the type of a --tensor-type that goes with --quantize `Quantized`.
template <const EncodingSpec& Quantized>
Encoding require_type(std::string_view name) {
  if (scheme_named(name) == Encoding(Quantized)) return Quantized;
  const std::optional<Encoding> plain = find_encoding(name);
  if (plain == DType::kF32 || plain == DType::kF16 || plain == DType::kBF16) return *plain;
  fail<std::invalid_argument>("beside --quantize {0}, a tensor may be {0}, bf16, f16 or f32, and not {1}",
                              Quantized.name, quote(name));
}

// Whether the tensor has no partial FP8 block, except along an axis that is shorter than `side`. On a CPU, transformers
// finds the block size by dividing the weight's shape by its scales' shape, which is wrong if the last block is
// partial.
bool has_even_blocks(const Tensor& tensor, uint64_t side) {
  return std::all_of(tensor.shape().end() - 2, tensor.shape().end(),
                     [&](uint64_t size) { return size < side || size % side == 0; });
}

class SchemeAssigner {
 public:
  SchemeAssigner(const TypeRequest& request, const QuantizeOptions& quantize)
      : request_(request), quantize_(quantize), type_(quantize.base_type), patterns_(quantize.patterns) {
    if (request.config != nullptr) model_.emplace(*request.config);
  }

  Assignment assign() {
    for (const Tensor& tensor : request_.tensors) {
      if (!is_floating(tensor.encoding()) || tensor.shape().size() < 2 || tensor.size() == 0) continue;
      const std::optional<Encoding> named = patterns_.match(tensor.name());
      if (named && named != type_) types_.emplace(tensor.name(), *named);
      if (named ? named == type_ : is_quantized_by_default(tensor)) chosen_.push_back(tensor);
    }
    if (request_.writes_config) {
      if (type_ == kFp8 && !quantize_.pure) fit_blocks();
      drop_lookalikes();
      check_loadable();
    }
    for (const Tensor& tensor : chosen_) types_.emplace(tensor.name(), type_);

    Assignment result{.outputs = {}, .quantization_config = quantization_config()};
    for (const Tensor& tensor : request_.tensors) result.outputs.push_back(outputs_for(tensor));
    // Without a config.json, FP8 needs its block size in the metadata. An NF4 layer describes itself.
    if (type_ == kFp8 && !request_.writes_config && result.quantization_config)
      result.keys.set(std::string(schemes::kSettingsKey), result.quantization_config->dump());
    warn_of_plain_tensors();
    return result;
  }

 private:
  bool is_conv1d(const Tensor& tensor) const { return request_.writes_config && model_->is_conv1d(tensor.name()); }

  bool is_quantized_by_default(const Tensor& tensor) {
    if (!model_) {
      // FP8's blocks span the last two axes, so a small convolution kernel would need a scale for every few values.
      const bool has_blocks = type_ == kNf4 || tensor.shape().size() == 2 || tensor.shape().back() >= kSmallestSide;
      return has_blocks && !transformers::is_embedding_norm_or_head(tensor.name());
    }
    if (transformers::is_expert(tensor) || transformers::is_stack_of_experts(tensor)) {
      if (!request_.writes_config || (type_ == kFp8 && transformers::is_expert(tensor)))
        return !transformers::is_embedding_norm_or_head(tensor.name());
      experts_.push_back(tensor.name());
      return false;
    }
    if (type_ == kFp8 && is_conv1d(tensor)) {
      conv1d_.push_back(tensor.name());
      return false;
    }
    return model_->is_linear(tensor);
  }

  // Picks the largest FP8 block size that tiles at least one chosen tensor evenly, and leaves plain the tensors that it
  // does not tile evenly.
  void fit_blocks() {
    const auto fits = [&](const Tensor& tensor) { return has_even_blocks(tensor, side_); };
    while (side_ >= kSmallestSide && std::ranges::none_of(chosen_, fits)) side_ /= 2;
    if (side_ < kSmallestSide) side_ = kUsualSide;
    std::erase_if(chosen_, [&](const Tensor& tensor) {
      if (!fits(tensor)) unfit_.push_back(tensor.name());
      return !fits(tensor);
    });
  }

  // transformers leaves a layer unquantized if its name merely starts or ends with an entry in the config's list of
  // plain modules, so such a layer must stay plain. It then joins the list and may match further layers, so this
  // function repeats until nothing changes.
  void drop_lookalikes() {
    TensorList chosen;
    for (const Tensor& tensor : chosen_) chosen.add(tensor);
    std::vector<Tensor> plain;
    std::ranges::copy_if(request_.tensors, std::back_inserter(plain),
                         [&](const Tensor& tensor) { return chosen.find(tensor.name()) == nullptr; });
    for (size_t dropped = 1; dropped != 0;) {
      const transformers::PlainModules modules(plain);
      plain_modules_ = modules.list();
      dropped = std::erase_if(chosen_, [&](const Tensor& tensor) {
        if (!modules.covers(tensor.name())) return false;
        plain.push_back(tensor);
        lookalikes_.push_back(tensor.name());
        return true;
      });
    }
  }

  void check_loadable() const {
    if (const std::string_view obstacle = model_->obstacle_to(type_); !obstacle.empty() && !chosen_.empty())
      inexact(request_.options, "transformers does not load this model rightly as {}: {}", type_.name(), obstacle);
    std::vector<std::string> forced;
    std::vector<std::string> partial;
    for (const Tensor& tensor : chosen_) {
      if (type_ == kFp8 && !has_even_blocks(tensor, side_)) partial.push_back(tensor.name());
      const bool loads = model_->is_linear(tensor) || (type_ == kFp8 && transformers::is_expert(tensor));
      if (!loads || (type_ == kFp8 && is_conv1d(tensor))) forced.push_back(tensor.name());
    }
    if (!forced.empty()) {
      inexact(request_.options, "transformers needs these tensors plain, but --tensor-type makes them {}: {}",
              type_.name(), quote_some(forced));
    }
    if (!partial.empty()) {
      inexact(request_.options,
              "on a CPU, transformers misreads the partial FP8 blocks of {}; without --pure, those layers stay plain",
              quote_some(partial));
    }
  }

  // Returns the dtype that bitsandbytes should decode an NF4 layer to.
  DType decoded_dtype(const Tensor& tensor) const {
    const DType dtype = request_.options.dtype.value_or(tensor.dtype());
    return dtype == DType::kF16 || dtype == DType::kBF16 ? dtype : DType::kF32;
  }

  std::vector<OutputTensor> outputs_for(const Tensor& tensor) {
    const TypeOptions& options = request_.options;
    const auto found = types_.find(tensor.name());
    if (found == types_.end()) {
      // Among quantized layers, a plain fp8 tensor would look like a layer that has lost its scales.
      if (!options.dtype && schemes::is_float8(tensor.encoding())) return {OutputTensor{tensor, DType::kBF16}};
      if (!options.dtype && tensor.encoding().is_quantized()) widened_.push_back(tensor.name());
      return {};
    }
    const Encoding type = found->second;
    check_requantizing(tensor, type, request_);
    if (type == kFp8) return schemes::fp8_parts(tensor, side_, options.report);
    if (type != kNf4) return {OutputTensor{tensor, type}};
    return schemes::nf4_parts(is_conv1d(tensor) ? transposed(tensor) : tensor,
                              {quantize_.double_quant, decoded_dtype(tensor), options.report});
  }

  std::optional<Json> quantization_config() const {
    if (chosen_.empty()) return std::nullopt;
    if (type_ == kFp8) return schemes::fp8_settings(side_, plain_modules_);
    return schemes::nf4_settings({quantize_.double_quant, decoded_dtype(chosen_[0]), false}, plain_modules_);
  }

  void warn_of_plain_tensors() const {
    const WarningHandler& handler = request_.options.on_warning;
    const auto warn_of = [&](const std::vector<std::string>& names, std::string_view reason) {
      if (!names.empty()) warn(handler, "{}, so these are not quantized: {}", reason, quote_some(names));
    };
    warn_of(experts_,
            type_ == kNf4 ? "transformers loads no experts as NF4" : "transformers loads stacked experts only plain");
    warn_of(conv1d_, "transformers loads no Conv1D layers as FP8");
    warn_of(unfit_, "on a CPU, transformers misreads partial blocks, which only --pure writes");
    warn_of(lookalikes_, "transformers needs some layers plain, and matches their names loosely");
    if (!widened_.empty())
      warn(handler, "these were quantized, and are now f32; --dtype bf16 halves them: {}", quote_some(widened_));
    if (side_ != kUsualSide)
      warn(handler, "the blocks are {0} x {0}, since those of {1} x {1} would be partial; see --pure", side_,
           kUsualSide);
    patterns_.warn_of_unmatched(handler);
    if (chosen_.empty() && conv1d_.empty() && unfit_.empty()) {
      warn(handler, "--quantize found no tensor to quantize; it takes {}, but no embedding, norm or head",
           model_ ? "the weights of linear layers" : "floats of two or more dimensions");
    }
  }

  const TypeRequest& request_;
  const QuantizeOptions& quantize_;
  const Encoding type_;
  TypePatterns patterns_;
  std::optional<transformers::Model> model_;
  std::vector<Tensor> chosen_;                       // The tensors that get `type_`.
  std::unordered_map<std::string, Encoding> types_;  // The chosen tensors, and those that --tensor-type names.
  std::vector<std::string> plain_modules_;
  uint64_t side_ = kUsualSide;  // The side of an FP8 block.

  // The remaining members hold the names of tensors for the warnings.
  std::vector<std::string> experts_;
  std::vector<std::string> conv1d_;
  std::vector<std::string> unfit_;
  std::vector<std::string> lookalikes_;
  std::vector<std::string> widened_;
};

std::vector<std::string> scheme_names() { return {"nf4", "fp8"}; }

std::string advice_for(std::string_view name) {
  return scheme_named(name) ? lower_case(name) + "; write a .safetensors, or a folder" : "";
}

QuantizeOptions check_scheme(const ConvertOptions& options) {
  using Wrong = std::invalid_argument;
  const std::optional<Encoding> type = scheme_named(options.quantize);
  if (!type) fail<Wrong>("for safetensors, --quantize takes nf4 or fp8, and not {}", quote(options.quantize));
  refuse_gguf_options(options, type->name());
  if (!options.token_embedding_type.empty()) fail<Wrong>("--token-embedding-type is for GGUF, not {}", type->name());
  if (options.dtype && !is_model_dtype(*options.dtype))
    fail<Wrong>("beside --quantize {}, --dtype takes bf16, f16, f32 or f64", type->name());
  return {options, *type, *type == kNf4 ? require_type<kNf4> : require_type<kFp8>};
}

Assignment assign_scheme(const TypeRequest& request, const QuantizeOptions& quantize) {
  return SchemeAssigner(request, quantize).assign();
}

}  // namespace

constexpr Quantizer kQuantizer{scheme_names, advice_for, check_scheme, assign_scheme};

}  // namespace ferry::safetensors
