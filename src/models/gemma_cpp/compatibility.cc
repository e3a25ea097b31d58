// Finds what gemma.cpp would abort on or compute wrongly in a well-formed SBS file.
#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/names.h"
#include "encodings/sbs.h"
#include "models/gemma_cpp/gemma_cpp.h"

namespace ferry::gemma_cpp {
namespace {

using sbs::ModelConfig;

bool is_retired(sbs::Model model) {
  using enum sbs::Model;
  constexpr sbs::Model kRetired[] = {kGemma_2B, kGemma_7B, kGriffin_2B, kGemmaTiny, kPaliGemma_224, kPaliGemma_448};
  return std::ranges::count(kRetired, model) != 0;
}

bool has_unknown_enum(const ModelConfig& config) {
  const auto unknown = [](const sbs::LayerConfig& layer) {
    return layer.type > sbs::LayerType::kGriffin || layer.post_norm > 1 || layer.activation > 0 || layer.post_qk > 1;
  };
  return config.model > sbs::Model::kGemma3_270M || config.wrapping > sbs::PromptWrapping::kPaliGemma ||
         config.query_scale > 1 || std::ranges::any_of(config.layer_configs, unknown);
}

bool is_norm(std::string_view kind) { return kind.ends_with("_ns") || kind.ends_with("_norm"); }

}  // namespace

void check_compatibility(const ModelConfig& config, std::span<const Stored> tensors, const Leniency& leniency) {
  const WarningHandler& on_warning = leniency.on_warning;
  if (config.model == sbs::Model::kUnknown) return;
  if (is_retired(config.model)) warn(on_warning, "gemma.cpp no longer runs {}", quote(config.display_name));
  if (has_unknown_enum(config))
    warn(on_warning, "gemma.cpp refuses this config: an enum has a number that it does not know");
  if (config.layer_configs.empty())
    warn(on_warning, "the config names a model but has no layers, so gemma.cpp cannot run it");

  struct Problem {
    std::vector<std::string> names;
    bool is_inexact = false;
  };
  std::map<std::string_view, Problem> problems;
  std::map<uint32_t, const Stored*> first_gating;
  for (const Stored& tensor : tensors) {
    const auto [kind, layer] = split_layer(tensor.name);
    const auto note_if = [&](bool holds, bool is_inexact, std::string_view what) {
      if (!holds) return;
      problems[what].names.emplace_back(tensor.name);
      problems[what].is_inexact |= is_inexact;
    };
    const Encoding encoding = without_scale(tensor.encoding);
    note_if(layer >= 999U, false, "refuses names that end in a number from 999");
    note_if(kind.ends_with("_ein") && encoding == kNuq, tensor.is_reencoded,
            "does not run stacked matrices as nuq; choose sfp or i8 for");
    note_if(is_norm(kind) && (tensor.scale != 1 || encoding.is_quantized()), tensor.scale != 1 || tensor.is_reencoded,
            "needs norms as bf16 or f32 with no scale");
    if (layer && (kind == "gating1_w" || kind == "gating2_w")) {
      const Stored& first = *first_gating.emplace(*layer, &tensor).first->second;
      note_if(without_scale(first.encoding) != encoding, first.is_reencoded || tensor.is_reencoded,
              "needs one type for gating1_w and gating2_w");
    }
  }
  for (const auto& [what, problem] : problems) {
    inexact(Leniency{leniency.allow_inexact || !problem.is_inexact, on_warning}, "gemma.cpp {}: {}", what,
            quote_some(problem.names));
  }
}

}  // namespace ferry::gemma_cpp
