#include "targets/gguf/target.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "encodings/ggml.h"
#include "formats/gguf/gguf.h"
#include "models/gguf/llama_quantize.h"
#include "models/gguf_keys.h"
#include "targets/gguf/llama_mixes.h"
#include "targets/repacked.h"
#include "tensor/value.h"
#include "transform/filter.h"
#include "transform/metadata_edits.h"

namespace ferry::gguf {
namespace {

// Returns the mix that --fit came nearest to, or that --quantize names, or whose matrices are all the --dtype, or null.
const llama_quantize::Mix* mix_of(const TypeOptions& options) {
  if (options.quantize && !options.quantize->fitted_mix.empty())
    return &llama_quantize::find_mix(options.quantize->fitted_mix);
  if (options.quantize) return &llama_quantize::find_mix(options.quantize->name);
  return options.dtype ? llama_quantize::plain_mix(*options.dtype) : nullptr;
}

// Puts a model's tensors in llama-quantize's order if the job changes their types, and gives them ggml's shapes if the
// job quantizes them. Returns whether the tensors are a model, or the vision tower of one.
bool arrange(std::vector<Tensor>& tensors, Metadata& metadata, const TypeOptions& options) {
  const bool is_mmproj = llama_quantize::is_mmproj(metadata);
  if (!is_mmproj && !llama_quantize::is_model(metadata)) return false;
  if (!is_mmproj && !as_count(llama_quantize::block_count(metadata)))
    inexact(options, "the model's block_count is not a whole number, so llama.cpp will not load it");
  if (mix_of(options) != nullptr && !options.keep_split)
    std::ranges::sort(tensors, llama_quantize::comes_before, &Tensor::name);
  if (options.quantize) std::ranges::transform(tensors, tensors.begin(), llama_quantize::with_ggml_shape);
  return true;
}

// In a model that is being quantized, the tensors that the mix leaves alone keep their types.
bool may_cast(const Tensor& tensor, const TypeOptions& options) {
  return !options.quantize && llama_quantize::is_quantizable(tensor);
}

// Refuses tensors that GGUF can hold and ggml cannot load.
void check_ggml_loads(std::span<const OutputTensor> tensors, const TypeRequest& request) {
  const TypeOptions& options = request.options;
  const auto check = [&](std::string_view what, auto is_refused) {
    std::vector<std::string> names;
    for (const OutputTensor& tensor : tensors) {
      if (is_refused(tensor.source)) names.push_back(tensor.name());
    }
    if (!names.empty()) inexact(options, "ggml does not load tensors with {}: {}", what, quote_some(names));
  };
  check("names of over 63 bytes (--rename shortens them)",
        [](const Tensor& tensor) { return tensor.name().size() > 63; });
  check("over 4 dimensions", [](const Tensor& tensor) { return tensor.shape().size() > 4; });
  check("no rows", [](const Tensor& tensor) {
    const Shape& shape = tensor.shape();
    return !shape.empty() && std::count(shape.begin(), shape.end() - 1, 0) != 0;
  });
  if (options.dtype == DType::kF8E4M3)
    inexact(options, "only recent builds of ggml load f8_e4m3; --quantize Q8_0 is nearly as small");
  if (request.is_translated && std::ranges::count(tensors, Encoding(DType::kF64), &OutputTensor::encoding) != 0)
    inexact(options, "no runtime computes with f64 matrices; give --dtype f32");
}

// Moves the edited keys to the end, in the order of their last edits, as llama-quantize's --override-kv does.
Metadata with_edits_last(const Metadata& metadata, std::span<const MetadataEdit> edits) {
  std::unordered_map<std::string_view, const MetadataEdit*> last_edits;
  for (const MetadataEdit& edit : edits) last_edits[edit.key] = &edit;
  Metadata ordered = without_keys(metadata, [&](std::string_view key) { return last_edits.contains(key); });
  for (const MetadataEdit& edit : edits) {
    if (last_edits[edit.key] == &edit && metadata.contains(edit.key)) ordered.set(edit.key, metadata.at(edit.key));
  }
  return ordered;
}

// The extra layer of a cross-encoder needs exact zeros in the embedding of [SEP], and small values in place of the
// zeros of its own matrices. The IQ4 types have no code for 0, and the types of fewer bits have none that is near it.
void check_type_layer(const OutputContents& output, const TypeOptions& options) {
  if (!output.metadata.contains(gguf_keys::kTypeLayer)) return;
  constexpr Encoding kFarFromZero[] = {kQ1_0, kIQ1_S, kIQ1_M, kIQ2_XXS, kIQ2_XS, kIQ2_S, kIQ3_XXS, kIQ3_S};
  std::vector<std::string> names;
  for (const OutputTensor& tensor : output.tensors) {
    const bool is_far = std::ranges::count(kFarFromZero, tensor.encoding) != 0;
    const bool lacks_zero = is_far || tensor.encoding == kIQ4_NL || tensor.encoding == kIQ4_XS;
    if (tensor.name() == models::kGgufEmbedding && lacks_zero) {
      inexact(options,
              "a cross-encoder's extra layer miscomputes with an embedding in {}; give --token-embedding-type q4_0",
              tensor.encoding.name());
    }
    if (tensor.name().starts_with("blk.0.") && is_far) names.push_back(tensor.name());
  }
  if (names.empty()) return;
  inexact(options,
          "a cross-encoder's extra layer miscomputes in a type with no code for 0, as {} would have; give "
          "--tensor-type blk.0.=q4_0, without --pure",
          quote_some(names));
}

// Sets general.file_type and general.quantization_version. Returns false if the job leaves them as they are.
bool set_type_keys(Metadata& metadata, const TypeRequest& request) {
  const TypeOptions& options = request.options;
  const bool copies = options.quantize && options.quantize->only_copy;
  const auto is_kept = [&](const Tensor& tensor) { return is_repacked(tensor, request); };
  if ((!options.quantize || copies) && std::ranges::any_of(request.tensors, is_kept)) {
    llama_quantize::relabel(metadata, llama_quantize::kMostlyMXFP4_MOE);
  } else if (copies) {
    if (request.model != nullptr) llama_quantize::relabel_copy(metadata, request.tensors);
  } else if (options.quantize || options.dtype) {
    const llama_quantize::Mix* mix = mix_of(options);
    llama_quantize::relabel(metadata, mix != nullptr ? std::optional(mix->file_type) : std::nullopt);
  } else {
    return false;
  }
  return true;
}

void finish(OutputContents& output, const TypeRequest& request, const Assignment* quantized) {
  // Other programs use GGUF files that ggml does not load, so a conversion from GGUF to GGUF is not checked.
  if (!request.is_same_format) check_ggml_loads(output.tensors, request);
  if (quantized != nullptr) check_type_layer(output, request.options);
  for (OutputTensor& tensor : output.tensors) {
    if (llama_quantize::is_clipping_bound(tensor.source)) tensor.pass_options.must_be_finite = false;
  }
  Metadata& metadata = output.metadata;
  if (!set_type_keys(metadata, request)) return;
  for (const std::string_view key : kSplitKeys) metadata.erase(key);
  if (quantized != nullptr) {
    apply_edits(metadata, request.edits);
    metadata = with_edits_last(metadata, request.edits);
    for (const auto& [key, value] : quantized->keys) llama_quantize::set_last(metadata, key, value);
  }
  apply_edits(metadata, request.edits);  // The user's keys win.
}

Archive write_model(models::Model model, std::span<const Attachment> /*files*/, std::span<const MetadataEdit> edits,
                    const models::Context& context) {
  constexpr std::string_view kEosKey = "tokenizer.ggml.eos_token_id";
  constexpr std::string_view kAddsEosKey = "tokenizer.ggml.add_eos_token";
  const bool generates_text = model.generates && model.tokenizer;
  const std::string given_name = text_given_for(edits, gguf_keys::kName);
  if (!given_name.empty()) model.name = given_name;
  Archive file = models::write_gguf(std::move(model), context);
  if (const auto name = file.metadata.require<std::string>(gguf_keys::kName);
      !given_name.empty() && name != given_name) {
    inexact(context,
            "llama.cpp tokenizes as Phi-3 does if the model's name has \"phi-3\" or \"phi3\", so {} needs the name {}",
            quote(given_name), quote(name));
  }
  if (!generates_text) return file;
  if (file.metadata.find(kEosKey) == nullptr && !is_edited(edits, kEosKey)) {
    inexact(context,
            "the model names no eos_token, so llama.cpp will stop at a wrong one; set it with --metadata {}=ID",
            kEosKey);
  }
  if (file.metadata.get<bool>(kAddsEosKey) == true && !is_edited(edits, kAddsEosKey)) {
    warn(context.on_warning,
         "the tokenizer appends its EOS to each text, which llama-completion refuses; --metadata {}=false stops that",
         kAddsEosKey);
  }
  return file;
}

// Whether a GGUF holds a model. A model with missing keys counts too, so that converting it to a folder gives an error
// instead of a folder that nothing loads.
bool holds_model(const Archive& file) {
  return file.metadata.find(gguf_keys::kArchitecture) != nullptr &&
         (llama_quantize::is_model(file.metadata) || file.tensors.find("token_embd.weight") != nullptr);
}

bool is_model_key(std::string_view key, const models::Model& model) {
  constexpr std::string_view kPrefixes[] = {"tokenizer.", "split.", "quantize.", "general."};
  if (gguf_keys::is_description(key)) return false;
  return key.starts_with(fmt::format("{}.", model.family->architecture)) ||
         std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return key.starts_with(prefix); });
}

std::optional<TensorList> comparable_tensors(models::Model model, TensorList& stored, const models::Context& context) {
  // Other converters may store a tied head a second time.
  const Tensor tied_head = model.embedding().renamed("output.weight");
  const bool repeats_head = !model.has_head() && stored.find(tied_head.name()) != nullptr;
  TensorList tensors = models::write_gguf(std::move(model), context).tensors;
  if (repeats_head) tensors.add(tied_head);
  // llama-quantize drops leading axes of size 1, such as that of a reranker's single label.
  return transformed(tensors, [&](const Tensor& tensor) {
    const Tensor* other = stored.find(tensor.name());
    const Tensor squeezed = llama_quantize::with_ggml_shape(tensor);
    return other != nullptr && other->shape() == squeezed.shape() ? squeezed : tensor;
  });
}

}  // namespace

constexpr Target kTarget{
    .needs_model_config = true,
    .adapt_source = adapt_source,
    .rename_keys = rename_shape_keys,
    .type_edits = type_edits,
    .arrange = arrange,
    .quantizer = &kQuantizer,
    .may_cast = may_cast,
    .avoided_dtype = DType::kF8E4M3,  // Only recent builds of ggml load it.
    .finish = finish,
};

constexpr ModelFormat kModelFormat{
    .write = write_model,
    .is_model = holds_model,
    .read = models::read_gguf,
    .is_model_key = is_model_key,
    .tensor_names = [](const models::Weight& weight) { return weight.gguf; },
    .comparable_tensors = comparable_tensors,
};

}  // namespace ferry::gguf
