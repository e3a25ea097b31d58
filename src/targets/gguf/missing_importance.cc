#include "targets/gguf/missing_importance.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "targets/gguf/llama_types.h"

namespace ferry::gguf {
namespace {

std::string importance_cure(std::span<const OutputTensor> lacking, const TypeRequest& request) {
  const ImatrixOptions& imatrix = request.options.quantize.value().imatrix;
  const auto is_outer = [](const OutputTensor& tensor) { return llama_quantize::is_head_or_embedding(tensor.name()); };
  if (request.is_translated && request.model != nullptr && llama_quantize::is_mmproj(*request.model))
    return "choose an --mmproj-type that needs none, such as Q8_0";
  std::vector<std::string_view> cures;
  if (!std::ranges::all_of(lacking, is_outer)) {
    if (imatrix.path.empty() && imatrix.entries.empty()) {
      cures.emplace_back(
          "give one with --imatrix (llama-imatrix makes it) or --calibration, or choose Q2_K or IQ3_S, which need "
          "none");
    } else if (imatrix.is_calibration) {
      cures.emplace_back(imatrix.include.empty() && imatrix.exclude.empty()
                             ? "the calibration lacks them, so choose another type there with --tensor-type"
                             : "keep --include-weights and --exclude-weights from dropping them");
    } else if (imatrix.include.empty() && imatrix.exclude.empty()) {
      cures.emplace_back("give --imatrix one that has those entries, or choose another type there with --tensor-type");
    } else {
      cures.emplace_back(
          "give --imatrix one that has those entries, and keep --include-weights and --exclude-weights from dropping "
          "them");
    }
  }
  if (std::ranges::any_of(lacking, is_outer)) {
    cures.emplace_back(
        "the embedding and the head seldom have an entry, so choose their types with --token-embedding-type and "
        "--output-tensor-type");
  }
  return fmt::format("{}", fmt::join(cures, "; "));
}

}  // namespace

void refuse_missing_importance(std::span<const OutputTensor> lacking, const TypeRequest& request) {
  if (lacking.empty()) return;
  std::vector<std::string> names;
  std::set<std::string_view> types;
  for (const OutputTensor& tensor : lacking) {
    names.push_back(tensor.name());
    types.insert(tensor.encoding.name());
  }
  const TypeOptions& options = request.options;
  const QuantizeOptions& quantize = options.quantize.value();
  const std::string fault = fmt::format("{} needs an importance matrix for {} in {}: {}; {}",
                                        quantize.fit ? "--fit" : llama_quantize::find_mix(quantize.name).name,
                                        count_of(names.size(), "tensor"), fmt::join(types, " or "), quote_some(names),
                                        importance_cure(lacking, request));
  if (!quantize.dry_run || options.report) throw Error(fault);
  warn(options.on_warning, "this job would fail: {}", fault);
}

}  // namespace ferry::gguf
