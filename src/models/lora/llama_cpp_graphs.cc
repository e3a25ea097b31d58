#include "models/lora/llama_cpp_graphs.h"

#include <algorithm>

#include "base/names.h"
#include "models/lora/gguf.h"

namespace ferry::lora {
namespace {

// Globs for an architecture, and for the names of its tensors.
struct GraphTensors {
  std::string_view architecture;
  std::string_view names;
};

// The graph looks up rows of these tensors, convolves with them, or multiplies by them with plain ggml_mul_mat.
constexpr GraphTensors kIgnoredInGraphs[] = {
    {"*", "position_embd.weight"},  {"*", "token_types.weight"},      {"*", "*.attn_rel_b.weight"},
    {"*", "*.ssm_conv1d.weight"},   {"*", "*.shortconv.conv.weight"}, {"*", "cls.*"},
    {"*", "dense_[23].weight"},     {"*", "*.ffn_latent_*"},          {"gemma4", "per_layer_*"},
    {"deepseek2", "*.attn_[qkv]*"}, {"deepseek2", "output.weight"},
};

// The graph sets the precision of these products, and ggml asserts that the node is still a product and not a sum.
constexpr GraphTensors kFatalInGraphs[] = {
    {"glm4*", "*.attn_output.weight"},
    {"glm4*", "*.ffn_down.weight"},
    {"glm4*", "*.ffn_down_shexp.weight"},
};

}  // namespace

std::string_view obstacle_in_llama_cpp(const models::Model& model, std::string_view name) {
  const std::string_view architecture = model.family->architecture;
  const auto matches = [&](const GraphTensors& row) {
    return glob_matches(row.architecture, architecture) && glob_matches(row.names, name);
  };
  // A reranker scores with cls.output, which is a copy of two rows of its head.
  const bool is_idle_head = name == models::kGgufHead && model.pooling.mode == models::Pooling::Mode::kRank;
  if (is_idle_head || std::ranges::any_of(kIgnoredInGraphs, matches)) return "llama.cpp ignores an adapter's update of";
  if (std::ranges::any_of(kFatalInGraphs, matches)) return "llama.cpp aborts on an adapter's update of";
  if (name == models::kGgufEmbedding && architecture.starts_with("t5"))
    return "T5 has several modules for its embedding, and llama.cpp cannot tell them apart in an update of";
  // A tied head is the embedding's tensor, so llama.cpp would take the embedding's factors for the head's too.
  if (name == models::kGgufEmbedding && !model.has_head() && !is_encoder(architecture))
    return "the base has no head but one tied to its embedding, so llama.cpp aborts on an update of";
  return "";
}

}  // namespace ferry::lora
