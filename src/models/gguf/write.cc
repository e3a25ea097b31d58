// Writes a Model as the keys and tensors of a GGUF that llama.cpp runs.
#include <algorithm>

#include "base/fail.h"
#include "models/gguf/layout.h"
#include "models/gguf/llama_quantize.h"
#include "tensor/values.h"

namespace ferry::models {
namespace {

void write_keys(const Model& model, const std::string& prefix, Metadata& metadata, const Context& context) {
  const Hyperparameters& hparams = model.hparams;
  for (const Key& key : keys_of(*model.recipe)) {
    const auto write = [&](auto field) {
      if (hparams.*field != 0) return metadata.set(prefix + std::string(key.gguf), hparams.*field);
      if (key.gguf_default != 0.0F)
        inexact(context, "GGUF cannot say that there is no {}, and llama.cpp takes {}", key.config, *key.gguf_default);
    };
    std::visit(write, key.field);
  }
  for (const char* key : kHeadDimKeys) metadata.set(prefix + key, hparams.head_dim);
  if (!model.recipe->allows_any_head_dim &&
      uint64_t{hparams.head_dim} * hparams.num_attention_heads != hparams.hidden_size)
    inexact(context, "llama.cpp refuses a {} model whose head_dim is not hidden_size / num_attention_heads",
            model.recipe->architecture);
  if (const float scalar = llama_cpp_query_scalar(*model.recipe, hparams); scalar != hparams.query_pre_attn_scalar)
    inexact(context, "GGUF cannot hold the query_pre_attn_scalar {}, and llama.cpp takes {}",
            hparams.query_pre_attn_scalar, scalar);
  if (!hparams.is_causal) metadata.set(prefix + kCausalKey, false);
  pooling_to_gguf(model.pooling, prefix, metadata);
}

// llama.cpp applies a sliding window only in Gemma, and only if every nth layer has full attention. For other models,
// this function gives every layer full attention and shortens the context length to the window. The results are the
// same, since a window has no effect on a text that fits in it.
void replace_window_by_context(const Recipe& recipe, Hyperparameters& hparams, const Context& context) {
  const bool all_slide = !hparams.has_layer(false);
  if (!hparams.has_layer(true) || (recipe.sliding_window_pattern != 0 && !all_slide && period_of(hparams.is_sliding)))
    return;
  if (recipe.has_local_rope && !all_slide) return;  // Sliding and full layers also differ in their RoPE base.
  if (recipe.has_local_rope) hparams.rope = {.theta = hparams.rope_local_base_freq};
  if (hparams.sliding_window < hparams.max_position_embeddings) {
    warn(context.on_warning, "the context is {}, the sliding_window, since llama.cpp cannot slide it in this model",
         count_of(hparams.sliding_window, "token"));
    hparams.max_position_embeddings = hparams.sliding_window;
  }
  hparams.is_sliding.assign(hparams.num_hidden_layers, false);
}

void write_windows(const Model& model, const std::string& prefix, Metadata& metadata, const Context& context) {
  const Hyperparameters& hparams = model.hparams;
  if (!hparams.has_layer(true)) {
    // llama.cpp aborts if the file has a window that no layer uses. So Gemma 3 gets no window, and Gemma 2, which
    // always has one, gets a window as long as the context.
    if (model.recipe->default_sliding_window != 0) metadata.set(prefix + kWindowKey, hparams.max_position_embeddings);
    return;
  }
  metadata.set(prefix + kWindowKey, hparams.sliding_window);
  check_window_direction(hparams, context);
  if (model.recipe->has_local_rope && hparams.rope.attention_factor != 1)
    inexact(context, "llama.cpp applies the RoPE's attention_factor to the sliding layers too");
  if (hparams.is_sliding == sliding_layers(hparams.num_hidden_layers, model.recipe->sliding_window_pattern)) return;
  if (const std::optional<uint32_t> period = period_of(hparams.is_sliding))
    return metadata.set(prefix + kWindowPatternKey, *period);
  inexact(context, "GGUF cannot hold the config's layer_types, and llama.cpp takes one layer in {} as full",
          model.recipe->sliding_window_pattern);
}

std::vector<Tensor> tensors_of(const Model& model, const std::vector<float>& freq_factors) {
  std::vector<Tensor> tensors;
  for (const Parameter& parameter : model.parameters) {
    const Tensor tensor = to_gguf_layout(parameter, model.hparams);
    // llama.cpp needs norms, biases and routers as f32.
    tensors.push_back(llama_quantize::is_quantizable(tensor) ? tensor : cast(tensor, DType::kF32));
  }
  if (!freq_factors.empty())
    tensors.push_back(Tensor::from_vector(std::string(kRopeFreqsName), {freq_factors.size()}, freq_factors));
  std::ranges::sort(tensors, llama_quantize::comes_before, &Tensor::name);
  return tensors;
}

}  // namespace

Archive write_gguf(Model model, const Context& context) {
  Archive file;
  Metadata& metadata = file.metadata;
  const std::string prefix = fmt::format("{}.", model.recipe->architecture);
  metadata.set("general.architecture", std::string(model.recipe->architecture));
  metadata.set("general.type", std::string("model"));
  metadata.set("general.name", model.name.empty() ? std::string(model.recipe->model_type) : model.name);
  if (&*std::ranges::find(all_recipes(), model.recipe->architecture, &Recipe::architecture) != model.recipe)
    metadata.set(kFamilyKey, std::string(model.recipe->model_type));
  for (const auto& [key, value] : model.sampling) metadata.set(key, value);
  replace_window_by_context(*model.recipe, model.hparams, context);
  write_keys(model, prefix, metadata, context);
  const std::vector<float> freq_factors =
      rope_to_gguf(model.hparams.rope, model.hparams.head_dim, model.recipe->reads_rope_freqs, prefix, metadata,
                   Leniency::of(context));
  write_windows(model, prefix, metadata, context);
  if (model.tokenizer) {
    if (model.generates) tokenizers::omit_eos_from_chat_prompts(*model.tokenizer);
    tokenizers::write_gguf(std::move(*model.tokenizer), metadata, Leniency::of(context));
  } else {
    metadata.set(std::string(tokenizers::kModelKey), std::string(tokenizers::kNoVocabulary[0]));
  }
  const std::vector<Tensor> tensors = tensors_of(model, freq_factors);
  for (const Tensor& tensor : tensors) file.tensors.add(tensor);
  llama_quantize::relabel(metadata, llama_quantize::plain_file_type(tensors));
  return file;
}

}  // namespace ferry::models
