// The types follow ComfyUI-GGUF's convert.py and patched llama-quantize, with two differences:
//
// - Nothing is rounded to f16 unasked. They do that to an f32 model, and to a bf16 matrix whose rows fit no block.
// - Only the matrix of a linear layer is ever bf16. Both loaders keep a bf16 tensor as bytes, like a quantized one, and
//   diffusers decodes such bytes in no other layer.
#include "targets/gguf/diffusion_target.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/fail.h"
#include "encodings/ggml.h"
#include "formats/gguf/gguf.h"
#include "models/diffusion/layouts.h"
#include "targets/gguf/calibration.h"
#include "targets/gguf/diffusion_mixes.h"
#include "targets/gguf/imatrix.h"
#include "targets/gguf/missing_importance.h"
#include "tensor/geometry.h"
#include "transform/filter.h"
#include "transform/metadata_edits.h"

namespace ferry::gguf {
namespace {

constexpr uint64_t kLargestSmallTensor = 1024;
constexpr uint64_t kReshapedRow = 256;

constexpr Encoding kDiffusionBlocks[] = {kQ8_0, kQ5_1, kQ5_0, kQ4_1, kQ4_0,   kQ6_K,
                                         kQ5_K, kQ4_K, kQ3_K, kQ2_K, kIQ4_NL, kIQ4_XS};

bool has_decoder(Encoding type) {
  return type == DType::kF32 || type == DType::kF16 || type == DType::kBF16 ||
         std::ranges::count(kDiffusionBlocks, type) != 0;
}

bool quantizes_diffusion_model(const TypeOptions& options) { return options.quantize && !options.quantize->only_copy; }

// Whether the tensor is to be encoded in a type that needs an entry in the importance matrix, and has none.
bool lacks_needed_entry(const OutputTensor& tensor, const TypeOptions& options) {
  return quantizes_diffusion_model(options) && tensor.encoding != tensor.source.encoding() &&
         tensor.pass_options.importance == nullptr &&
         llama_quantize::requires_importance(llama_quantize::find_mix(options.quantize->name), tensor.encoding);
}

TensorList as_list(std::span<const Tensor> tensors) {
  TensorList list;
  for (const Tensor& tensor : tensors) list.add(tensor);
  return list;
}

// Returns the narrowest of f16, bf16 and f32 that is sure to hold the tensor's values.
DType exact_float_type(const Tensor& tensor) {
  const Encoding stored = tensor.encoding();
  if (stored == DType::kF16 || stored == DType::kF8E4M3 || stored == DType::kF8E5M2) return DType::kF16;
  return stored == DType::kBF16 || (!stored.is_quantized() && stored.block_bytes() == 1) ? DType::kBF16 : DType::kF32;
}

class DiffusionAssigner {
 public:
  explicit DiffusionAssigner(const TypeRequest& request)
      : request_(request),
        options_(request.options),
        list_(as_list(request.tensors)),
        model_(diffusion::detect_one(list_)) {
    if (model_.has_diffusers_names)
      original_names_ = diffusion::original_names(*architecture().diffusers, diffusion::weights_of(model_, list_));
  }

  Assignment assign() {
    check_calibration(request_);
    Assignment result;
    for (const Tensor& tensor : request_.tensors) result.outputs.push_back({{tensor, unquantized_type(tensor)}});
    if (quantizes_diffusion_model(options_)) quantize(*options_.quantize, result);
    return result;
  }

 private:
  const diffusion::Architecture& architecture() const { return *model_.architecture; }

  // Returns the name by which the rules know a tensor.
  std::string original_name(const Tensor& tensor) const {
    std::string name = tensor.name().substr(tensor.name().starts_with(model_.prefix) ? model_.prefix.size() : 0);
    const auto found = original_names_.find(name);
    return found != original_names_.end() ? found->second : name;
  }

  // Whether the tensor is one that ComfyUI-GGUF's converter does not round to 16 bits.
  bool is_precise(const Tensor& tensor) const {
    return tensor.shape().size() < 2 || tensor.shape().size() > 4 || tensor.size() <= kLargestSmallTensor ||
           diffusion::is_listed(architecture().precise, original_name(tensor));
  }

  bool is_linear(const Tensor& tensor) const {
    return tensor.shape().size() == 2 && tensor.shape()[0] > 1 && tensor.name().ends_with("weight") &&
           !tensor.name().ends_with("_norm.weight") && !is_precise(tensor);
  }

  bool is_reshaped(const Tensor& tensor) const {
    return architecture().reshapes && tensor.name().ends_with("weight") && !is_precise(tensor) &&
           tensor.size() % kReshapedRow == 0 && tensor.shape().back() % kReshapedRow != 0 && tensor.size() <= INT32_MAX;
  }

  bool can_be_quantized(const Tensor& tensor) const {
    return is_floating(tensor.encoding()) && diffusion::belongs_to(model_, tensor.name()) &&
           (is_linear(tensor) || is_reshaped(tensor));
  }

  Encoding unquantized_type(const Tensor& tensor) const {
    if (tensor.encoding() == kUnknownEncoding) tensor.data()->open({});  // This throws, and says why.
    if (!is_floating(tensor.encoding()) || (tensor.encoding() == DType::kF64 && !options_.dtype))
      return tensor.encoding();
    const DType exact = exact_float_type(tensor);
    const DType wanted = options_.dtype.value_or(exact);
    if (is_linear(tensor) || (wanted == DType::kF16 && !is_precise(tensor))) return wanted;
    return exact == DType::kF16 && wanted != DType::kF32 && tensor.shape().size() <= 4 ? DType::kF16 : DType::kF32;
  }

  void quantize(const QuantizeOptions& quantize, Assignment& result) {
    const llama_quantize::Mix& mix = llama_quantize::find_mix(quantize.name);
    std::vector<std::string> names;
    std::vector<OutputTensor*> outputs;
    for (std::vector<OutputTensor>& output : result.outputs) {
      if (!can_be_quantized(output[0].source)) continue;
      names.push_back(original_name(output[0].source));
      outputs.push_back(output.data());
    }
    const std::vector<Encoding> types = diffusion_mix_types(mix, names);
    const Imatrix& imatrix = request_.imatrix;
    result.keys = keys_of(imatrix);
    TypePatterns patterns = quantize.patterns;
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::optional<Encoding> type = patterns.match(outputs[i]->name());
      if (!type && !diffusion::is_listed(architecture().unquantized, names[i]))
        type = quantize.pure ? mix.base : types[i];
      if (!type) continue;
      give_type(*outputs[i], *type, result.keys);
      weigh(*outputs[i], imatrix);
    }
    patterns.warn_of_unmatched(options_.on_warning);
    warn_of_result(quantize, imatrix);
  }

  void give_type(OutputTensor& output, Encoding type, Metadata& keys) {
    Tensor& tensor = output.source;
    if (type.is_quantized() && is_reshaped(tensor)) {
      std::vector<int32_t> shape;
      for (const uint64_t size : tensor.shape()) shape.push_back(static_cast<int32_t>(size));
      keys.set(std::string(kShapeKeyPrefix) + tensor.name(), std::move(shape));
      tensor = tensor.reshape({tensor.size() / kReshapedRow, kReshapedRow});
    }
    if (rows_hold_whole_blocks(tensor.shape(), type)) {
      if (tensor.encoding() != type) check_requantizing(tensor, type, request_);
      if (type != DType::kBF16 || is_linear(tensor)) output.encoding = type;
      fits_any_ = true;
      return;
    }
    output.fallback_from = type;
    if (!options_.dtype && output.encoding != DType::kBF16) output.encoding = DType::kF16;
    ++unfit_;
  }

  // stable-diffusion.cpp's importance matrices have the names of an all-in-one checkpoint.
  void weigh(OutputTensor& output, const Imatrix& imatrix) {
    if (output.encoding.spec().encode_weighted == nullptr || output.encoding == output.source.encoding()) return;
    auto found = imatrix.entries.find(output.name());
    if (found == imatrix.entries.end()) found = imatrix.entries.find("model.diffusion_model." + output.name());
    if (found != imatrix.entries.end() && (!architecture().reshapes || found->second->fits(output.source.shape()))) {
      found->second->check(output.source);
      output.pass_options.importance = found->second;
    } else if (!lacks_needed_entry(output, options_)) {
      without_importance_.push_back(output.name());
    }
  }

  void warn_of_result(const QuantizeOptions& quantize, const Imatrix& imatrix) const {
    const WarningHandler& on_warning = options_.on_warning;
    if (unfit_ != 0) {
      warn(on_warning,
           "the rows of {} do not fit the blocks of {}, and stay unquantized; Q8_0, Q5_1 and Q4_0 have "
           "blocks of 32",
           count_of(unfit_, "tensor"), quantize.name);
    } else if (!fits_any_) {
      warn(on_warning, "--quantize found no tensor to quantize");
    }
    if (!imatrix.entries.empty() && !without_importance_.empty()) {
      warn(on_warning, "the importance matrix has no entry for these, which are quantized without one: {}",
           quote_some(without_importance_));
    }
    if (quantize.output_tensor_type || quantize.token_embedding_type || quantize.leave_output_tensor)
      warn(on_warning, "a diffusion model has no output tensor or token embedding; --tensor-type names any matrix");
  }

  const TypeRequest& request_;
  const TypeOptions& options_;
  const TensorList list_;
  const diffusion::Detected model_;
  std::unordered_map<std::string, std::string> original_names_;  // Empty unless the tensors have diffusers' names.

  // The remaining members are only for the warnings.
  std::vector<std::string> without_importance_;
  uint64_t unfit_ = 0;
  bool fits_any_ = false;
};

// Refuses a damaged model, and warns of one that lacks whole kinds of layers.
void check_missing_tensors(const TensorList& tensors, const TypeOptions& options) {
  const diffusion::Detected model = diffusion::detect_one(tensors);
  if (model.has_diffusers_names) return;
  const diffusion::Architecture& architecture = *model.architecture;
  const TensorList weights = diffusion::weights_of(model, tensors);
  const std::vector<std::string> missing = diffusion::missing_tensors(architecture, weights);
  if (missing.empty()) return;
  const std::string fault = fmt::format("the {} model lacks {}", architecture.name, quote_some(missing));
  const std::string_view cure =
      diffusion::is_listed({"patch_embedding.weight", "img_in.proj.weight"}, missing[0])
          ? "ComfyUI-GGUF's convert.py leaves that out, and its fix_5d_tensors.py puts it back"
          : "--raw moves the tensors as they are";
  if (architecture.diffusers && diffusion::has_each_kind_of_layer(*architecture.diffusers, weights)) {
    inexact(options, "{}, so nothing would load the output; {}", fault, cure);
  } else {
    warn(options.on_warning, "{}, so it is a variant or only a part, and may not load; {}", fault, cure);
  }
}

// The rules for types go by the real shapes, so a tensor that the source stores in another shape gets its own back,
// unless it is quantized. A scalar gets the one dimension that ComfyUI-GGUF needs.
bool arrange_diffusion_model(std::vector<Tensor>& tensors, Metadata& metadata, const TypeOptions& options) {
  check_missing_tensors(as_list(tensors), options);
  std::unordered_set<std::string> spent_keys;
  for (Tensor& tensor : tensors) {
    const std::optional<Shape> real_shape = recorded_shape(metadata, tensor);
    if (real_shape && !tensor.encoding().is_quantized()) {
      tensor = tensor.reshape(*real_shape);
      spent_keys.insert(std::string(kShapeKeyPrefix) + tensor.name());
    }
    if (tensor.shape().empty()) tensor = tensor.reshape({1});
  }
  metadata = without_keys(metadata, [&](std::string_view key) { return spent_keys.contains(std::string(key)); });
  return true;
}

void check_diffusion_types(std::span<const OutputTensor> tensors, const TypeOptions& options) {
  std::map<std::string_view, std::vector<std::string>> refused;
  Leniency leniency = Leniency::of(options);
  for (const OutputTensor& tensor : tensors) {
    if (has_decoder(tensor.encoding)) continue;
    refused[tensor.encoding.name()].push_back(tensor.name());
    if (!kFormat.holds(tensor.encoding)) leniency.allow_inexact = false;
  }
  for (const auto& [type, names] : refused) {
    inexact(leniency,
            "diffusers refuses a file with {}, and ComfyUI-GGUF has no kernel for it; choose another type for {}, or "
            "use --exclude",
            type, quote_some(names));
  }
}

llama_quantize::FileType diffusion_file_type(std::span<const OutputTensor> tensors, const TypeOptions& options) {
  if (quantizes_diffusion_model(options)) return llama_quantize::find_mix(options.quantize->name).file_type;
  std::map<llama_quantize::FileType, uint64_t> values;
  for (const OutputTensor& tensor : tensors) {
    const llama_quantize::Mix* mix = llama_quantize::plain_mix(tensor.encoding.dtype());
    values[mix != nullptr ? mix->file_type : llama_quantize::kAllF32] += tensor.source.size();
  }
  return std::ranges::max_element(values, {}, [](const auto& entry) { return entry.second; })->first;
}

void finish_diffusion_model(OutputContents& output, const TypeRequest& request, const Assignment* assignment) {
  check_diffusion_types(output.tensors, request.options);
  // This comes second, so that nobody computes an importance matrix for a type that the loaders refuse.
  std::vector<OutputTensor> lacking;
  std::ranges::copy_if(output.tensors, std::back_inserter(lacking),
                       [&](const OutputTensor& tensor) { return lacks_needed_entry(tensor, request.options); });
  refuse_missing_importance(lacking, request);
  Metadata& metadata = output.metadata;
  const llama_quantize::FileType file_type = diffusion_file_type(output.tensors, request.options);
  metadata.set("general.file_type", uint32_t{file_type});  // `relabel` changes only a file that has this key.
  llama_quantize::relabel(metadata, file_type);
  if (assignment != nullptr) {
    for (const auto& [key, value] : assignment->keys) metadata.set(key, value);
  }
  apply_edits(metadata, request.edits);  // The user's keys win.
}

}  // namespace

constexpr Target kDiffusionTarget{
    .arrange = arrange_diffusion_model,
    .assign_all = [](const TypeRequest& request) { return DiffusionAssigner(request).assign(); },
    .finish = finish_diffusion_model,
};

}  // namespace ferry::gguf
