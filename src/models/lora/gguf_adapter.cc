// An adapter as llama.cpp's convert_lora_to_gguf.py writes it. For a tensor NAME of the base, it has NAME.lora_a and
// NAME.lora_b, whose rows are already in the order that the base's rows have in GGUF:
//
//   base               lora_a                lora_b                update
//   [out, in]          [rank, in]            [out, rank]           b * a
//   [n, out, in]       [n or 1, rank, in]    [n, out, rank]        b * a for each of the n matrices
//   token_embd         [tokens, rank]        [hidden, rank]        a * transpose(b)
//
// The update is multiplied by adapter.lora.alpha / rank, or by 1 if that alpha is 0 or absent. A trained norm is stored
// whole, under its own name and in GGUF's form.
#include <cmath>

#include "base/fail.h"
#include "encodings/ggml.h"
#include "encodings/spec.h"
#include "models/gguf_keys.h"
#include "models/lora/base_model.h"
#include "models/lora/gguf.h"
#include "models/lora/weights.h"
#include "models/weights.h"
#include "tensor/pass.h"
#include "tensor/transposed.h"

namespace ferry::lora {
namespace {

// Returns the base's architecture, after checking that the adapter is a LoRA adapter for it.
std::string shared_architecture(const Metadata& base, const Metadata& adapter) {
  check_is_lora(adapter);
  if (adapter.contains(kInvocationKey))
    fail<UnsupportedError>("an aLoRA adapter acts only after its invocation tokens, so it cannot be merged");
  const std::optional<std::string> architecture = base.get<std::string>(gguf_keys::kArchitecture);
  if (!architecture) {
    fail<UnsupportedError>(
        "a GGUF adapter has the tensor names of a GGUF model, so the source or the output must be such a model; "
        "or convert the adapter to a folder first, with --base");
  }
  check_architecture(adapter, *architecture, base);
  return *architecture;
}

// Returns a tensor of one to three axes as a stack of matrices, or nothing. ggml does not count leading axes of size 1.
std::optional<Tensor> as_stack(const Tensor& tensor) {
  Shape shape = tensor.shape();
  if (shape.empty() || shape.size() > 3 || tensor.size() == 0 || !is_floating(tensor.encoding())) return std::nullopt;
  shape.insert(shape.begin(), 3 - shape.size(), 1);
  return shape[0] <= kLargestStack ? std::optional(tensor.reshape(shape)) : std::nullopt;
}

Tensor with_change(const Tensor& weight, const Change& change, float alpha) {
  if (change.replacement) return norm_for(weight, change);
  const Products products = products_of(weight, change, alpha);
  return with_products(weight.shape().size() == 2 ? weight : *as_stack(weight), products).renamed(weight.name());
}

// Throws if the base lacks a tensor that the adapter changes, unless the model would never use that tensor.
void refuse_missing(std::vector<std::string> missing, const Archive& base, const Limits& limits) {
  const auto unused = [&]() -> std::vector<models::LeftOut> {
    try {
      return unused_weights(read_without_tokenizer(base, limits), {.gguf = &base.tensors});
    } catch (const std::exception&) {
      return {};  // The GGUF is no model of a known family.
    }
  };
  for (const models::LeftOut& rule : unused())
    std::erase_if(missing, [&](const std::string& name) { return rule.matches(name); });
  if (!missing.empty()) refuse_lacking(missing);
}

// Returns the tensor that serves as the head of a tied model, if the merge has to store that head separately. In
// training, an update of the embedding or of the head leaves the other one as it is.
std::optional<Tensor> head_to_untie(const TensorList& base, const Changes& pairs, const std::string& architecture,
                                    const MergeOptions& options) {
  const Tensor* embedding = base.find(models::kGgufEmbedding);
  if (embedding == nullptr || base.find(models::kGgufHead) != nullptr || is_encoder(architecture)) return std::nullopt;
  const std::string head(models::kGgufHead);
  if (!pairs.contains(embedding->name()) && !pairs.contains(head)) return std::nullopt;
  if (takes_own_head(architecture)) return embedding->renamed(head);
  if (!pairs.contains(head)) report_fixed_head(architecture, options);
  return std::nullopt;
}

// Gemma 4 trains a scale for the router's input and one for each expert's output, and an adapter was trained with them.
// The second also holds the scales of experts in NVFP4.
bool has_trained_scale(const Tensor& weight, std::string_view architecture) {
  return architecture == "gemma4" && weight.encoding() != kNVFP4 &&
         (weight.name().ends_with(".ffn_gate_inp.weight") || weight.name().ends_with(".ffn_down_exps.weight"));
}

std::string scale_name_for(const std::string& weight) { return weight.substr(0, weight.rfind('.')) + ".scale"; }

void check_has_no_scales(const TensorList& base, const TensorList& merged, std::string_view architecture,
                         const MergeOptions& options) {
  for (const Tensor& tensor : merged) {
    if (has_separate_scale(base, tensor.name(), architecture))
      return inexact(options, "the model's {} would scale the adapter's update too",
                     quote(scale_name_for(tensor.name())));
  }
}

}  // namespace

void check_is_lora(const Metadata& adapter) {
  const auto text = [&](std::string_view key) { return adapter.get<std::string>(key).value_or(""); };
  if (text("general.type") != "adapter")
    fail<FormatError>("the GGUF is no adapter: its general.type is {}", quote(text("general.type")));
  if (text("adapter.type") != "lora")
    fail<UnsupportedError>("tensorferry cannot read an adapter whose adapter.type is {}", quote(text("adapter.type")));
}

void check_architecture(const Metadata& adapter, std::string_view of_base, const Metadata& base_keys) {
  const std::string own = adapter.get<std::string>(gguf_keys::kArchitecture).value_or("");
  if (own != of_base)
    fail<FormatError>("the adapter is for the architecture {}, and the model has {}", quote(own), quote(of_base));
  if (adapter.contains(gguf_keys::kTypeLayer) != base_keys.contains(gguf_keys::kTypeLayer)) {
    fail<FormatError>(
        "only one of the adapter and its base counts a cross-encoder's extra first layer, so their layers do not "
        "match; make the adapter again, with this model in --base");
  }
}

float read_alpha(const Metadata& adapter) {
  const float alpha = adapter.get<float>(kAlphaKey).value_or(0);
  if (!std::isfinite(alpha)) fail<FormatError>("the adapter's {} is {}", kAlphaKey, alpha);
  return alpha;
}

Changes pairs_in(const TensorList& adapter) {
  Changes pairs;
  for (const Tensor& tensor : adapter) {
    const std::string& name = tensor.name();
    check_conversion(tensor, DType::kF32);
    if (name.ends_with(".lora_a") || name.ends_with(".lora_b")) {
      Change& pair = pairs[name.substr(0, name.rfind('.'))];
      (name.back() == 'a' ? pair.a : pair.b) = tensor;
    } else if (name.ends_with("_norm.weight")) {
      pairs[name].replacement = tensor;
    } else {
      fail<FormatError>("the adapter's tensor {} is neither a lora_a nor a lora_b", quote(name));
    }
  }
  if (pairs.empty()) fail<FormatError>("the adapter has no lora_a and lora_b");
  return pairs;
}

Products products_of(const Tensor& weight, const Change& pair, float alpha) {
  const std::string& name = weight.name();
  if (!pair.a || !pair.b) fail<FormatError>("the adapter lacks lora_a or lora_b for {}", quote(name));
  check_conversion(weight, DType::kF32);
  const std::optional<Tensor> stack = as_stack(weight);
  std::optional<Tensor> a = as_stack(*pair.a);
  std::optional<Tensor> b = as_stack(*pair.b);
  if (!stack || !a || !b) fail_to_fit(weight, *pair.a, *pair.b);
  if (name.ends_with(models::kGgufEmbedding)) b = std::exchange(a, transposed(*b));

  const Shape& shape = stack->shape();
  const uint64_t rank = b->shape()[2];
  const bool shares_a = a->shape()[0] == 1;
  if (a->shape() != Shape{shares_a ? 1 : shape[0], rank, shape[2]} || b->shape() != Shape{shape[0], shape[1], rank})
    fail_to_fit(weight, *pair.a, *pair.b);
  const float scale = alpha != 0 ? alpha / static_cast<float>(rank) : 1;
  Products products;
  for (uint64_t i = 0; i < shape[0]; ++i) products[i] = {{matrix_of(*a, shares_a ? 0 : i), matrix_of(*b, i), scale}};
  return products;
}

Tensor norm_for(const Tensor& weight, const Change& change) {
  const Tensor& norm = *change.replacement;
  if (norm.shape() != weight.shape() || !is_floating(norm.encoding()) || change.has_factors()) {
    fail<FormatError>("the adapter's {} is {} {}, and cannot replace the model's {}; is this its base model?",
                      quote(norm.name()), norm.encoding().name(), format_shape(norm.shape()),
                      format_shape(weight.shape()));
  }
  return norm;
}

bool has_separate_scale(const TensorList& base, const std::string& name, std::string_view architecture) {
  const std::string scale = scale_name_for(name);
  const Tensor* weight = base.find(name);
  return scale != name && base.find(scale) != nullptr &&
         (weight == nullptr || !has_trained_scale(*weight, architecture));
}

Archive with_gguf_adapter(const Archive& base, const Archive& adapter, const MergeOptions& options) {
  const std::string architecture = shared_architecture(base.metadata, adapter.metadata);
  const float alpha = read_alpha(adapter.metadata);
  const Changes pairs = pairs_in(adapter.tensors);
  const std::optional<Tensor> head = head_to_untie(base.tensors, pairs, architecture, options);

  TensorList merged;
  std::vector<std::string> missing;
  for (const auto& [name, pair] : pairs) {
    const Tensor* weight = head && name == head->name() ? &*head : base.tensors.find(name);
    weight != nullptr ? merged.add(with_change(*weight, pair, alpha)) : missing.push_back(name);
  }
  if (!missing.empty()) refuse_missing(std::move(missing), base, options.limits);
  check_has_no_scales(base.tensors, merged, architecture, options);
  if (head && !pairs.contains(head->name())) merged.add(*head);
  return with_merged_tensors(base, adapter, merged, options);
}

}  // namespace ferry::lora
