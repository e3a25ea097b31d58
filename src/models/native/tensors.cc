#include "models/native/tensors.h"

#include <algorithm>

#include "base/names.h"
#include "encodings/spec.h"
#include "models/checkpoint_names.h"
#include "models/decoder.h"
#include "models/native/params.h"
#include "models/native/vision.h"
#include "tensor/rearranged.h"
#include "tensor/transposed.h"
#include "tensor/views.h"

namespace ferry::models::native {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr Renaming kOuterNames[] = {
    {kEmbedding, "model.embed_tokens.weight"}, {"norm.weight", "model.norm.weight"}, {"output.weight", kHead}};

// In these two tables, each row replaces the start of a name within a layer. The first row that matches applies.
constexpr Renaming kLayerNames[] = {
    {"attention_norm.", "input_layernorm."},
    {"ffn_norm.", "post_attention_layernorm."},
    {"attention.wq.", "self_attn.q_proj."},
    {"attention.wk.", "self_attn.k_proj."},
    {"attention.wv.", "self_attn.v_proj."},
    {"attention.wo.", "self_attn.o_proj."},
    {"feed_forward.w1.", "mlp.gate_proj."},
    {"feed_forward.w2.", "mlp.down_proj."},
    {"feed_forward.w3.", "mlp.up_proj."},
    {"feed_forward.gate.", "block_sparse_moe.gate."},
    {"feed_forward.experts.", "block_sparse_moe.experts."},
};
constexpr Renaming kLlama4LayerNames[] = {
    {"attention.wqkv.layer_norm_weight", "input_layernorm.weight"},
    {"feed_forward.norm.", "post_attention_layernorm."},
    {"feed_forward.mlp.layer_norm_weight", "post_attention_layernorm.weight"},
    {"feed_forward.mlp.fc2_weight", "feed_forward.down_proj.weight"},
    {"feed_forward.w1.", "feed_forward.gate_proj."},
    {"feed_forward.w2.", "feed_forward.down_proj."},
    {"feed_forward.w3.", "feed_forward.up_proj."},
    {"feed_forward.w_in_shared_FD.", "feed_forward.shared_expert.gate_proj."},
    {"feed_forward.w_out_shared_DF.", "feed_forward.shared_expert.down_proj."},
    {"feed_forward.w_swiglu_FD.", "feed_forward.shared_expert.up_proj."},
};

// These tensors hold no weights: RoPE's frequencies, the KV cache's scales, and a router's statistics from training.
constexpr std::string_view kBuffers[] = {"*rope.freqs", "*freqs_cis", "*_fake_quantizer.*", "*_gate_stats_3E",
                                         "*.expert_activation_DE"};

bool is_among(std::span<const std::string_view> globs, std::string_view name) {
  return std::ranges::any_of(globs, [&](std::string_view glob) { return glob_matches(glob, name); });
}

std::optional<std::string> renamed_by(std::span<const Renaming> table, std::string_view name) {
  for (const auto& [stored, usual] : table) {
    if (name.starts_with(stored)) return fmt::format("{}{}", usual, name.substr(stored.size()));
  }
  return std::nullopt;
}

// Makes a quantized layer forget its stored parts, whose names and order of rows would not suit the folder.
Tensor without_parts(const Tensor& tensor) {
  const std::optional<Folded> folded = tensor.data()->folded();
  return folded ? Tensor(tensor.name(), folded_view(tensor.data(), {folded->encoding, folded->nbytes})) : tensor;
}

class Presenter {
 public:
  Presenter(const TensorList& stored, const Config& params, const Context& context)
      : stored_(stored), params_(params), context_(context), is_llama4_(is_llama4(params)) {}

  TensorList present(bool has_head) {
    std::vector<std::string> unscaled;
    for (const Tensor& tensor : stored_) {
      const std::string& name = tensor.name();
      if (is_among(kBuffers, name) || (name == "output.weight" && !has_head)) continue;
      if (const std::optional<Tensor> of_tower = as_tower_tensor(without_parts(tensor), params_)) {
        add(of_tower->name(), *of_tower);
        continue;
      }
      if (tensor.encoding() == DType::kF8E4M3) unscaled.push_back(name);
      if (!add_to_layer(without_parts(tensor)))
        add(renamed_by(kOuterNames, name).value_or(name), without_parts(tensor));
    }
    // Meta's FP8 release of Llama 3.1 keeps its scales in files of their own.
    if (!unscaled.empty())
      inexact(context_, "these FP8 weights have no scales beside them, and are taken as they are: {}",
              quote_some(unscaled));
    return std::move(result_);
  }

 private:
  void add(const std::string& name, const Tensor& tensor) {
    if (result_.find(name) != nullptr)
      fail<FormatError>("{}: two tensors both stand for {}", printable(context_.where), quote(name));
    result_.add(tensor.renamed(name));
  }

  void require_matrix(const Tensor& tensor, uint64_t row_multiple) const {
    if (tensor.shape().size() != 2 || tensor.size() == 0 || row_multiple == 0 ||
        tensor.shape()[0] % row_multiple != 0) {
      fail<FormatError>("{}: tensor {} has the shape {}, which does not fit {}", printable(context_.where),
                        quote(tensor.name()), format_shape(tensor.shape()), kParamsFile);
    }
  }

  // Returns false unless the tensor is a known part of a layer.
  bool add_to_layer(const Tensor& tensor) {
    constexpr std::string_view kLayers = "layers.";
    const std::string_view name = tensor.name();
    const size_t dot = name.find('.', kLayers.size());
    if (!name.starts_with(kLayers) || dot == std::string_view::npos) return false;
    const std::string layer = fmt::format("model.{}", name.substr(0, dot + 1));
    const std::string_view part = name.substr(dot + 1);
    if (is_llama4_ && add_to_llama4_layer(layer, part, tensor)) return true;
    const std::optional<std::string> usual = renamed_by(kLayerNames, part);
    if (!usual) return false;
    const bool is_rotated = !is_llama4_ && (part == "attention.wq.weight" || part == "attention.wk.weight");
    add(layer + *usual, is_rotated ? with_rope_halves(tensor) : tensor);
    return true;
  }

  // The native RoPE pairs neighbouring rows, and transformers' pairs the two halves of a head.
  Tensor with_rope_halves(const Tensor& tensor) const {
    const uint64_t head_dim = head_dim_of(params_);
    require_matrix(tensor, head_dim);
    return regrouped(tensor, 0, head_dim / 2, 2);
  }

  bool add_to_llama4_layer(const std::string& layer, std::string_view part, const Tensor& tensor) {
    constexpr std::string_view kUp = "feed_forward.experts.moe_w_swiglu_eD_F";
    if (const std::optional<std::string> usual = renamed_by(kLlama4LayerNames, part)) {
      add(layer + *usual, tensor);
    } else if (part == "attention.wqkv.weight") {
      const uint64_t kv_heads = kv_heads_of(params_);
      add_sections(layer + "self_attn.", tensor,
                   {{"q", size_in(params_, "n_heads")}, {"k", kv_heads}, {"v", kv_heads}});
    } else if (part == "feed_forward.mlp.fc1_weight") {
      add_sections(layer + "feed_forward.", tensor, {{"gate", 1}, {"up", 1}});
    } else if (part == "feed_forward.router_DE") {
      require_matrix(tensor, 1);
      add(layer + "feed_forward.router.weight", transposed(tensor));
    } else if (part == "feed_forward.experts.moe_w_out_eF_D") {
      add(layer + "feed_forward.experts.down_proj", stack_of(tensor));
    } else if (part == "feed_forward.experts.moe_w_in_eD_F") {
      const Tensor* up = stored_.find(replace_all(tensor.name(), part, kUp));
      if (up == nullptr || up->shape() != tensor.shape()) return false;
      add(layer + "feed_forward.experts.gate_up_proj", concatenated({stack_of(tensor), stack_of(*up)}, 2));
    } else {
      return part == kUp;
    }
    return true;
  }

  // Cuts a fused matrix into projections. Each section has a name, and its share of the rows.
  void add_sections(const std::string& module, const Tensor& tensor,
                    std::initializer_list<std::pair<std::string_view, uint64_t>> sections) {
    uint64_t shares = 0;
    for (const auto& section : sections) shares += section.second;
    require_matrix(tensor, shares);
    uint64_t start = 0;
    for (const auto& [name, share] : sections) {
      const uint64_t rows = tensor.shape()[0] / shares * share;
      add(fmt::format("{}{}_proj.weight", module, name), tensor.slice({{start, rows}}));
      start += rows;
    }
  }

  // Meta stores a stack of experts as one matrix, with each expert's rows after those of the one before.
  Tensor stack_of(const Tensor& tensor) const {
    const uint64_t count = size_in(params_.part("moe_args"), "num_experts");
    require_matrix(tensor, count);
    return tensor.reshape({count, tensor.shape()[0] / count, tensor.shape()[1]});
  }

  const TensorList& stored_;
  const Config& params_;
  const Context& context_;
  bool is_llama4_;
  TensorList result_;
};

}  // namespace

TensorList folder_tensors(const TensorList& stored, const Config& params, bool has_head, const Context& context) {
  return Presenter(stored, params, context).present(has_head);
}

}  // namespace ferry::models::native
