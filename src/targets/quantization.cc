#include "targets/quantization.h"

#include "base/fail.h"
#include "encodings/folded.h"
#include "encodings/sbs.h"
#include "formats/gguf/gguf.h"
#include "formats/safetensors/safetensors.h"
#include "formats/sbs/sbs.h"
#include "io/paths.h"
#include "targets/gguf/quantization.h"
#include "targets/safetensors/quantization.h"
#include "targets/sbs/quantization.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {
namespace {

const llama_quantize::Mix& find_mix_for(const Format& format, const std::string& name) {
  try {
    return llama_quantize::find_mix(name);
  } catch (const std::invalid_argument&) {
    if (&format != &safetensors::kFormat) throw;
    fail<std::invalid_argument>("for safetensors, --quantize takes nf4 or fp8, and not {}", quote(name));
  }
}

}  // namespace

void check_quantize_options(const Format& format, const ConvertOptions& options) {
  using Wrong = std::invalid_argument;
  const bool has_importance = !options.imatrix.empty() || !options.importance.empty();
  const std::optional<Encoding> checkpoint_type = find_checkpoint_type(options.quantize);
  const struct {
    std::string_view flag;
    bool given;
    bool gguf_only;
  } dependents[] = {
      {"--pure", options.pure, false},
      {"--imatrix", has_importance, true},
      {"--tensor-type", !options.tensor_type.empty(), false},
      {"--tensor-type-file", !options.tensor_type_file.empty(), false},
      {"--output-tensor-type", !options.output_tensor_type.empty(), true},
      {"--token-embedding-type", !options.token_embedding_type.empty(), checkpoint_type.has_value()},
      {"--leave-output-tensor", options.leave_output_tensor, true},
  };
  for (const auto& [flag, given, gguf_only] : dependents) {
    if (given && options.quantize.empty()) fail<Wrong>("{} needs --quantize", flag);
    if (given && gguf_only && (&format == &sbs::kFormat || checkpoint_type))
      fail<Wrong>("{} is for GGUF, not {}", flag, checkpoint_type ? checkpoint_type->name() : format.name);
  }
  if (options.double_quant && checkpoint_type != Encoding(kNf4)) fail<Wrong>("--double-quant needs --quantize nf4");
  if (!has_importance && !(options.include_weights.empty() && options.exclude_weights.empty())) {
    fail<Wrong>("--include-weights and --exclude-weights need --imatrix");
  }
  check_path(options.imatrix);
  check_path(options.tensor_type_file);
  if (options.quantize.empty()) return;

  if (checkpoint_type) {
    if (&format != &safetensors::kFormat)
      fail<Wrong>("{} cannot hold {}; write a .safetensors, or a folder", format.name, checkpoint_type->name());
    return check_checkpoint_options(options);
  }
  if (&format == &sbs::kFormat) {
    const SbsQuantization parsed(options, false);
    return;
  }
  if (const std::optional<Encoding> type = find_sbs_type(options.quantize); type && type->is_quantized())
    fail<Wrong>("{} cannot hold {}; write a .sbs", format.name, type->name());
  const llama_quantize::Mix& mix = find_mix_for(format, options.quantize);
  if (&format != &gguf::kFormat) {
    fail<Wrong>("{} cannot hold {}; write a .gguf{}", format.name, mix.base.is_quantized() ? mix.name : "a mix",
                mix.base.is_quantized() ? "" : ", or use --dtype");
  }
  const TypeOverrides parsed(options, llama_quantize::find_type);
}

std::vector<std::string> quantize_names(std::string_view format) {
  if (format == safetensors::kFormat.name) return {"nf4", "fp8"};
  if (format == sbs::kFormat.name) return {"sfp", "nuq", "i8"};
  std::vector<std::string> names;
  for (const llama_quantize::Mix& mix : llama_quantize::all_mixes()) names.emplace_back(mix.name);
  return names;
}

void check_requantizing(const Tensor& tensor, Encoding target, const ConvertOptions& options) {
  const Encoding stored = without_scale(tensor.encoding());
  const bool is_copied = stored == target && !is_folded(stored);
  if (is_copied || !stored.is_quantized() || !target.is_quantized() || options.allow_requantize) return;
  fail<Error>("tensor {} is already {}, and quantizing it again loses more; add --allow-requantize to do so",
              quote(tensor.name()), stored.name());
}

}  // namespace ferry
