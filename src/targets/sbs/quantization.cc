// --quantize for SBS. Every matrix gets the same type, unless an option names another type for it.
#include "base/fail.h"
#include "encodings/sbs.h"
#include "formats/sbs/sbs.h"
#include "models/gemma_cpp/gemma_cpp.h"
#include "targets/sbs/target.h"

namespace ferry::sbs {
namespace {

// Returns one of SBS's five types by its name, in any case. Here "i8" means sbs_i8.
std::optional<Encoding> type_named(std::string_view name) {
  const std::optional<Encoding> named = find_encoding(name);
  if (!named || type_of(as_block_type(*named)) == nullptr) return std::nullopt;
  return as_block_type(*named);
}

Encoding require_type(std::string_view name) {
  if (const std::optional<Encoding> type = type_named(name)) return *type;
  fail<std::invalid_argument>("sbs holds sfp, nuq, i8, bf16 and f32, and not {}", quote(name));
}

std::vector<std::string> type_names() { return {"sfp", "nuq", "i8"}; }

std::string advice_for(std::string_view name) {
  const std::optional<Encoding> type = type_named(name);
  return type ? fmt::format("{}; write a .sbs", type->name()) : "";
}

QuantizeOptions check_type(const ConvertOptions& options) {
  refuse_gguf_options(options, kFormat.name);
  return {options, require_type(options.quantize), require_type};
}

Assignment assign_type(const TypeRequest& request, const QuantizeOptions& quantize) {
  std::optional<Encoding> embedding_type = quantize.token_embedding_type;
  // A translated model keeps its embedding in bf16 by default, as gemma.cpp's own files do.
  if (!embedding_type && request.is_translated && !quantize.pure && !quantize.has_tensor_type &&
      quantize.base_type != DType::kF32)
    embedding_type = DType::kBF16;

  TypePatterns patterns = quantize.patterns;
  bool assigned_any = false;
  bool met_embedding = false;
  Assignment result;
  for (const Tensor& tensor : request.tensors) {
    std::vector<OutputTensor>& outputs = result.outputs.emplace_back();
    const bool is_matrix = request.model != nullptr ? gemma_cpp::may_quantize(tensor) : tensor.shape().size() >= 2;
    if (!is_floating(tensor.encoding()) || !is_matrix) continue;
    const bool is_embedding = tensor.name() == gemma_cpp::kEmbedding;
    const Encoding type =
        is_embedding && embedding_type ? *embedding_type : patterns.match(tensor.name()).value_or(quantize.base_type);
    check_requantizing(tensor, type, request);
    outputs.push_back({tensor, type, {.may_scale = true}});
    assigned_any = true;
    met_embedding = met_embedding || is_embedding;
  }

  const WarningHandler& on_warning = request.options.on_warning;
  patterns.warn_of_unmatched(on_warning);
  if (embedding_type && !met_embedding)
    warn(on_warning, "--token-embedding-type gave no tensor its type, as none is named {}", gemma_cpp::kEmbedding);
  if (!assigned_any)
    warn(on_warning, "--quantize found no tensor to quantize; it takes floats of two or more dimensions");
  return result;
}

}  // namespace

constexpr Quantizer kQuantizer{type_names, advice_for, check_type, assign_type};

}  // namespace ferry::sbs
