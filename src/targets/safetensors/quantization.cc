#include "targets/safetensors/quantization.h"

#include <algorithm>

#include "base/fail.h"
#include "encodings/folded.h"
#include "io/config_file.h"
#include "schemes/config.h"
#include "schemes/encode.h"
#include "schemes/layer.h"
#include "tensor/transposed.h"

namespace ferry {
namespace {

using schemes::kUsualSide;

constexpr uint64_t kSmallestSide = 32;

template <const EncodingSpec& Quantized>
Encoding require_checkpoint_type(std::string_view name) {
  if (find_checkpoint_type(name) == Encoding(Quantized)) return Quantized;
  const std::optional<Encoding> plain = find_encoding(name);
  if (plain == DType::kF32 || plain == DType::kF16 || plain == DType::kBF16) return *plain;
  fail<std::invalid_argument>("beside --quantize {0}, a tensor may be {0}, bf16, f16 or f32, and not {1}",
                              Quantized.name, quote(name));
}

TypeOverrides overrides_of(const ConvertOptions& options) {
  const bool nf4 = find_checkpoint_type(options.quantize) == Encoding(kNf4);
  return TypeOverrides(options, nf4 ? require_checkpoint_type<kNf4> : require_checkpoint_type<kFp8>);
}

// On a CPU, transformers finds the size of the blocks by dividing shapes, which is wrong if the last is partial.
bool has_even_blocks(const Tensor& tensor, uint64_t side) {
  return std::all_of(tensor.shape().end() - 2, tensor.shape().end(),
                     [&](uint64_t size) { return size < side || size % side == 0; });
}

}  // namespace

std::optional<Encoding> find_checkpoint_type(std::string_view name) {
  for (const Encoding type : {Encoding(kNf4), Encoding(kFp8)}) {
    if (lower_case(name) == type.name()) return type;
  }
  return std::nullopt;
}

void check_checkpoint_options(const ConvertOptions& options) {
  if (options.dtype && !is_model_dtype(*options.dtype)) {
    fail<std::invalid_argument>("beside --quantize {}, --dtype takes bf16, f16, f32 or f64",
                                lower_case(options.quantize));
  }
  overrides_of(options);
}

CheckpointQuantization::CheckpointQuantization(const ConvertOptions& options, const TravellingConfig& config,
                                               std::span<const Tensor> tensors)
    : options_(options),
      config_(config),
      type_(find_checkpoint_type(options.quantize).value()),
      overrides_(overrides_of(options)),
      side_(kUsualSide) {
  if (config.json() != nullptr) model_.emplace(*config.json());
  for (const Tensor& tensor : tensors) {
    if (!is_floating(tensor.encoding()) || tensor.shape().size() < 2 || tensor.size() == 0) continue;
    const std::optional<Encoding> named = overrides_.for_name(tensor.name());
    if (named && named != type_) types_.emplace(tensor.name(), *named);
    if (named ? named == type_ : is_quantized_by_default(tensor)) chosen_.push_back(tensor);
  }
  if (config.travels() && type_ == kFp8 && !options.pure) fit_blocks();
  if (config.travels()) spare_lookalikes(tensors);
  if (config.travels()) check_loadable();
  for (const Tensor& tensor : chosen_) types_.emplace(tensor.name(), type_);
}

bool CheckpointQuantization::loads_quantized(const Tensor& tensor) const {
  if (type_ == kFp8 && model_->is_conv1d(tensor.name())) return false;
  return model_->is_linear(tensor) || (type_ == kFp8 && transformers::is_expert(tensor));
}

// Only --tensor-type can choose a tensor that transformers needs plain.
void CheckpointQuantization::check_loadable() const {
  if (const std::string_view obstacle = model_->obstacle_to(type_); !obstacle.empty() && !chosen_.empty())
    inexact(options_, "transformers does not load this model rightly as {}: {}", type_.name(), obstacle);
  std::vector<std::string> forced;
  for (const Tensor& tensor : chosen_) {
    if (!loads_quantized(tensor)) forced.push_back(tensor.name());
  }
  if (!forced.empty()) {
    inexact(options_, "transformers needs these tensors plain, but --tensor-type makes them {}: {}", type_.name(),
            quote_some(forced));
  }
}

bool CheckpointQuantization::is_quantized_by_default(const Tensor& tensor) {
  if (!model_) {
    // A convolution's kernel would have a scale for every few values.
    const bool has_blocks = type_ == kNf4 || tensor.shape().size() == 2 || tensor.shape().back() >= kSmallestSide;
    return has_blocks && !transformers::is_embedding_norm_or_head(tensor.name());
  }
  if (transformers::is_expert(tensor) || transformers::is_stack_of_experts(tensor)) {
    if (!config_.travels() || (type_ == kFp8 && transformers::is_expert(tensor)))
      return !transformers::is_embedding_norm_or_head(tensor.name());
    experts_.push_back(tensor.name());
    return false;
  }
  if (type_ == kFp8 && config_.travels() && model_->is_conv1d(tensor.name())) {
    conv1d_.push_back(tensor.name());
    return false;
  }
  return model_->is_linear(tensor);
}

void CheckpointQuantization::fit_blocks() {
  const auto fits = [&](const Tensor& tensor) { return has_even_blocks(tensor, side_); };
  while (side_ >= kSmallestSide && std::ranges::none_of(chosen_, fits)) side_ /= 2;
  if (side_ < kSmallestSide) side_ = kUsualSide;
  std::erase_if(chosen_, [&](const Tensor& tensor) {
    if (!fits(tensor)) unfit_.push_back(tensor.name());
    return !fits(tensor);
  });
}

// Each layer that is spared joins the list, and may then be taken for another.
void CheckpointQuantization::spare_lookalikes(std::span<const Tensor> tensors) {
  TensorList chosen;
  for (const Tensor& tensor : chosen_) chosen.add(tensor);
  std::vector<Tensor> plain;
  std::ranges::copy_if(tensors, std::back_inserter(plain),
                       [&](const Tensor& tensor) { return chosen.find(tensor.name()) == nullptr; });
  for (size_t spared = 1; spared != 0;) {
    const transformers::PlainModules modules(plain);
    plain_modules_ = modules.list();
    spared = std::erase_if(chosen_, [&](const Tensor& tensor) {
      if (!modules.covers(tensor.name())) return false;
      plain.push_back(tensor);
      lookalikes_.push_back(tensor.name());
      return true;
    });
  }
}

DType CheckpointQuantization::decoded_dtype(const Tensor& tensor) const {
  const DType dtype = options_.dtype.value_or(tensor.dtype());
  return dtype == DType::kF16 || dtype == DType::kBF16 ? dtype : DType::kF32;
}

std::optional<OutputTensor> CheckpointQuantization::choose(const Tensor& tensor) {
  const auto found = types_.find(tensor.name());
  if (found == types_.end()) {
    // Among quantized layers, it would pass for one that has lost its scales.
    if (!options_.dtype && schemes::is_float8(tensor.encoding())) return OutputTensor{tensor, DType::kBF16};
    if (!options_.dtype && tensor.encoding().is_quantized()) widened_.push_back(tensor.name());
    return std::nullopt;
  }
  check_requantizing(tensor, found->second, options_);
  const bool swaps_axes = found->second == kNf4 && config_.travels() && model_->is_conv1d(tensor.name());
  return OutputTensor{swaps_axes ? transposed(tensor) : tensor, found->second};
}

std::vector<OutputTensor> CheckpointQuantization::parts_of(const OutputTensor& layer) const {
  if (layer.encoding == kFp8) return schemes::fp8_parts(layer.source, side_, options_.report);
  if (layer.encoding != kNf4) return {layer};
  return schemes::nf4_parts(layer.source, {options_.double_quant, decoded_dtype(layer.source), options_.report});
}

void CheckpointQuantization::warn_of_departures() const {
  const WarningHandler& handler = options_.on_warning;
  const auto warn_of_plain = [&](const std::vector<std::string>& names, std::string_view reason) {
    if (!names.empty()) warn(handler, "{}, so these are not quantized: {}", reason, quote_some(names));
  };
  warn_of_plain(experts_, type_ == kNf4 ? "transformers loads no experts as NF4"
                                        : "transformers loads stacked experts only plain");
  warn_of_plain(conv1d_, "transformers loads no Conv1D layers as FP8");
  warn_of_plain(unfit_, "on a CPU, transformers misreads partial blocks, which only --pure writes");
  warn_of_plain(lookalikes_, "transformers needs some layers plain, and matches their names loosely");
  if (!widened_.empty())
    warn(handler, "these were quantized, and are now f32; --dtype bf16 halves them: {}", quote_some(widened_));
  if (side_ != kUsualSide)
    warn(handler, "the blocks are {0} x {0}, since those of {1} x {1} would be partial; see --pure", side_, kUsualSide);
  overrides_.warn_of_unused(handler);
  if (chosen_.empty() && conv1d_.empty() && unfit_.empty()) {
    warn(handler, "--quantize found no tensor to quantize; it takes {}, but no embedding, norm or head",
         model_ ? "the weights of linear layers" : "floats of two or more dimensions");
  }
}

// An NF4 layer describes itself.
void CheckpointQuantization::label(Metadata& metadata) const {
  if (type_ != kFp8 || config_.travels()) return;
  if (const std::optional<Json> own = settings()) metadata.set(std::string(schemes::kSettingsKey), own->dump());
}

std::optional<Json> CheckpointQuantization::settings() const {
  if (chosen_.empty()) return std::nullopt;
  if (type_ == kFp8) return schemes::fp8_settings(side_, plain_modules_);
  return schemes::nf4_settings({options_.double_quant, decoded_dtype(chosen_[0]), false}, plain_modules_);
}

}  // namespace ferry
