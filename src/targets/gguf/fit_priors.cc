// A relative error in a matrix is about the same relative error in its output, whatever the matrix's size. So a prior
// belongs to the matrix's role, and the layers divide a fixed total among them. That is what carries over to other
// shapes: a matrix that is small for its role, such as the values of grouped attention or a shared expert, is cheap to
// improve, and a stack of experts is costly.
//
// The shares are near the medians of calibrations of GPT-2 and SmolLM2-135M. They lean toward the values and ffn_down,
// which llama.cpp's mixes favour in larger models.
#include "targets/gguf/fit_priors.h"

#include <algorithm>
#include <cmath>

#include "base/names.h"
#include "engine/trials.h"
#include "targets/gguf/llama_types.h"

namespace ferry::gguf {
namespace {

constexpr double kPriorOfLayers = 10;
// The head's prior is computed. These are its bounds, and its value for a model with no final norm to compute it from.
constexpr double kLeastPriorOfHead = 1;
constexpr double kUsualPriorOfHead = 3;
constexpr double kMostPriorOfHead = 1000;
constexpr double kPriorOfEmbedding = 0.4;

constexpr double kQueryShare = 0.06;
constexpr double kKeyShare = 0.08;
constexpr double kValueShare = 0.18;
constexpr double kGateShare = 0.16;
constexpr double kUpShare = 0.2;
// A role that is not listed, such as those of a state-space layer, is taken to be among the more sensitive.
constexpr double kOtherShare = 0.25;

// Each role's share of its layer's prior. The first text that occurs in a tensor's name applies.
constexpr std::pair<std::string_view, double> kRoleShares[] = {
    {"attn_qkv", kQueryShare + kKeyShare + kValueShare},
    {"attn_kv", kKeyShare + kValueShare},
    {"attn_q", kQueryShare},
    {"attn_k", kKeyShare},
    {"attn_v", kValueShare},
    {"attn_output", 0.08},
    {"ffn_gate_up", kGateShare + kUpShare},
    {"ffn_gate", kGateShare},
    {"ffn_up", kUpShare},
    {"ffn_down", 0.24},
};

// The feed-forward networks at both ends of a model make and remove its huge activations, and can be a hundred times
// as sensitive as the rest. Which of them do varies, so all get a little more.
double depth_factor(std::string_view name, int layer, int layers) {
  const bool is_early = layer < (layers + 9) / 10;
  if (name.find(".ffn_") == std::string_view::npos) return is_early && name.ends_with("attn_output.weight") ? 2 : 1;
  const int later = layers - 1 - layer;
  return later == 0 ? 6 : later < (layers + 9) / 10 ? 3 : is_early ? 1.7 : 1;
}

template <class T>
T hyperparameter_or(const Metadata* model, const char* key, T otherwise) {
  if (model == nullptr) return otherwise;
  const Value* value = model->find(model->require<std::string>("general.architecture") + key);
  return value != nullptr && value->get_if<T>() != nullptr ? *value->get_if<T>() : otherwise;
}

// The head's errors go straight into the logits, where noise adds half its variance to the divergence. That variance
// differs a hundredfold between models, with the magnitudes of the head's weights and inputs. The prior is twice the
// estimate, because a few huge inputs, which the weights do not show, can make it that much too low, as they do for
// GPT-2.
double prior_of_head(const Tensor& head, const TypeRequest& request) {
  const auto norm = std::ranges::find(request.tensors, "output_norm.weight", &Tensor::name);
  if (norm == request.tensors.end() || !is_floating(norm->encoding()) || norm->size() != head.shape().back())
    return kUsualPriorOfHead;
  // Some architectures multiply by the scale and others divide by it, always to make the logits smaller.
  const double given = hyperparameter_or(request.model, ".logit_scale", 1.0F);
  const double scale = given > 1 ? 1 / given : given > 0 ? given : 1;
  const double prior = scale * scale * sampled_mean_square(head) * squared_length_after_norm(*norm);
  return std::isnan(prior) ? kUsualPriorOfHead : std::clamp(prior, kLeastPriorOfHead, kMostPriorOfHead);
}

}  // namespace

// An encoder has no head, and says so by its attention.
FitPriors::FitPriors(const TypeRequest& request)
    : request_(request),
      embedding_is_head_(llama_quantize::has_tied_head(request.tensors) &&
                         hyperparameter_or(request.model, ".attention.causal", true)) {
  int last = 0;
  for (const Tensor& tensor : request.tensors) {
    names_.insert(tensor.name());
    last = std::max(last, llama_quantize::block_of(tensor.name()));
  }
  layers_ = std::min(last, 1 << 20) + 1;
}

double FitPriors::of(const Tensor& tensor) const {
  const std::string& name = tensor.name();
  if (name == "output.weight") return prior_of_head(tensor, request_);
  if (name == "token_embd.weight" && embedding_is_head_) return prior_of_head(tensor, request_) + kPriorOfEmbedding;
  if (llama_quantize::is_head_or_embedding(name)) return kPriorOfEmbedding;
  const int layer = llama_quantize::block_of(name);
  const double of_layer = kPriorOfLayers / layers_ * (layer < 0 ? 1 : depth_factor(name, layer, layers_));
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
