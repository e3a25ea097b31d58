// A relative error in a matrix is about the same relative error in its output, whatever the matrix's size. So a prior
// belongs to the matrix's role, and the layers divide a fixed total among them. That is what carries over to other
// shapes: a matrix that is small for its role, such as the values of grouped attention or a shared expert, is cheap to
// improve, and a stack of experts is costly.
#include "targets/gguf/fit_priors.h"

#include <algorithm>

#include "base/names.h"
#include "targets/gguf/llama_types.h"

namespace ferry::gguf {
namespace {

constexpr double kPriorOfLayers = 8;
constexpr double kPriorOfHead = 3;
constexpr double kPriorOfEmbedding = 0.4;

constexpr double kQueryShare = 0.05;
constexpr double kKeyShare = 0.06;
constexpr double kValueShare = 0.2;
constexpr double kGateShare = 0.14;
constexpr double kUpShare = 0.19;
// A role that is not listed, such as those of a state-space layer, is taken to be among the more sensitive.
constexpr double kOtherShare = 0.25;

// Each role's share of its layer's prior. The first text that occurs in a tensor's name applies.
constexpr std::pair<std::string_view, double> kRoleShares[] = {
    {"attn_qkv", kQueryShare + kKeyShare + kValueShare},
    {"attn_kv", kKeyShare + kValueShare},
    {"attn_q", kQueryShare},
    {"attn_k", kKeyShare},
    {"attn_v", kValueShare},
    {"attn_output", 0.12},
    {"ffn_gate_up", kGateShare + kUpShare},
    {"ffn_gate", kGateShare},
    {"ffn_up", kUpShare},
    {"ffn_down", 0.24},
};

// The first and the last layers are the most sensitive.
double depth_factor(int layer, int layers) { return layer == 0 || layer == layers - 1 ? 1.5 : 1; }

// An encoder has no head, and says so by its attention.
bool is_causal(const Metadata& model) {
  const Value* causal = model.find(model.require<std::string>("general.architecture") + ".attention.causal");
  return causal == nullptr || causal->get_if<bool>() == nullptr || *causal->get_if<bool>();
}

}  // namespace

FitPriors::FitPriors(const TypeRequest& request)
    : embedding_is_head_(llama_quantize::has_tied_head(request.tensors) && is_causal(*request.model)) {
  int last = 0;
  for (const Tensor& tensor : request.tensors) {
    names_.insert(tensor.name());
    last = std::max(last, llama_quantize::block_of(tensor.name()));
  }
  layers_ = std::min(last, 1 << 20) + 1;
}

double FitPriors::of(const Tensor& tensor) const {
  const std::string& name = tensor.name();
  if (name == "output.weight") return kPriorOfHead;
  if (name == "token_embd.weight" && embedding_is_head_) return kPriorOfHead + kPriorOfEmbedding;
  if (llama_quantize::is_head_or_embedding(name)) return kPriorOfEmbedding;
  const int layer = llama_quantize::block_of(name);
  const double of_layer = kPriorOfLayers / layers_ * (layer < 0 ? 1 : depth_factor(layer, layers_));
  return of_layer * share_in_layer(name);
}

double FitPriors::share_in_layer(const std::string& name) const {
  const auto* role =
      std::ranges::find_if(kRoleShares, [&](const auto& row) { return name.find(row.first) != std::string::npos; });
  if (role == std::end(kRoleShares)) return kOtherShare;
  // Without a gate, ffn_up holds the gate too, or does its work.
  const bool lacks_gate = role->first == "ffn_up" && !names_.contains(replace_all(name, "ffn_up", "ffn_gate"));
  return role->second + (lacks_gate ? kGateShare : 0);
}

}  // namespace ferry::gguf
