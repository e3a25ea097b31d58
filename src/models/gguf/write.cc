// Writes a Model as the keys and tensors of a GGUF that llama.cpp runs.
#include <algorithm>

#include "base/fail.h"
#include "models/gguf/layout.h"
#include "models/gguf/llama_quantize.h"
#include "tensor/values.h"

namespace ferry::recipes {
namespace {

void write_keys(const Model& model, const std::string& prefix, Metadata& metadata, const Context& context) {
  const Settings& settings = model.settings;
  for (const Key& key : keys_of(*model.recipe)) {
    const auto write = [&](auto field) {
      if (settings.*field != 0) return metadata.set(prefix + std::string(key.gguf), settings.*field);
      if (key.absent != 0.0F)
        inexact(context, "GGUF cannot say that there is no {}, and llama.cpp takes {}", key.config, *key.absent);
    };
    std::visit(write, key.field);
  }
  for (const char* key : kHeadSizeKeys) metadata.set(prefix + key, settings.head_size);
  if (!model.recipe->takes_any_head_size && uint64_t{settings.head_size} * settings.heads != settings.width)
    inexact(context, "llama.cpp refuses a {} model whose head_dim is not hidden_size / num_attention_heads",
            model.recipe->architecture);
  if (const float scalar = llama_cpp_query_scalar(*model.recipe, settings); scalar != settings.query_scalar)
    inexact(context, "GGUF cannot hold the query_pre_attn_scalar {}, and llama.cpp takes {}", settings.query_scalar,
            scalar);
  if (!settings.is_causal) metadata.set(prefix + kCausalKey, false);
  pooling_to_gguf(model.pooling, prefix, metadata);
}

bool has_layer(const Settings& settings, bool sliding) {
  return std::find(settings.slides.begin(), settings.slides.end(), sliding) != settings.slides.end();
}

// llama.cpp slides a window only in Gemma, and only if every nth layer has full attention. In other models the window
// has no effect as long as the whole text fits in it, so this function makes it the context length.
void replace_window_by_context(const Recipe& recipe, Settings& settings, const Context& context) {
  const bool all_slide = !has_layer(settings, false);
  if (!has_layer(settings, true) || (recipe.global_every != 0 && !all_slide && period_of(settings.slides))) return;
  if (recipe.has_local_rope && !all_slide) return;  // Sliding and full layers also differ in their RoPE base.
  if (recipe.has_local_rope) settings.rope = {.theta = settings.local_theta};
  if (settings.window < settings.context) {
    warn(context.on_warning, "the context is {}, the sliding_window, since llama.cpp cannot slide it in this model",
         count_of(settings.window, "token"));
    settings.context = settings.window;
  }
  settings.slides.assign(settings.layers, false);
}

void write_windows(const Model& model, const std::string& prefix, Metadata& metadata, const Context& context) {
  const Settings& settings = model.settings;
  if (!has_layer(settings, true)) {
    // llama.cpp aborts if the file has a window that no layer uses. So Gemma 3 gets no window, and Gemma 2, which
    // always has one, gets a window as long as the context.
    if (model.recipe->usual_window != 0) metadata.set(prefix + kWindowKey, settings.context);
    return;
  }
  metadata.set(prefix + kWindowKey, settings.window);
  check_window_direction(settings, context);
  if (model.recipe->has_local_rope && settings.rope.attention_factor != 1)
    inexact(context, "llama.cpp applies the RoPE's attention_factor to the sliding layers too");
  if (settings.slides == sliding_layers(settings.layers, model.recipe->global_every)) return;
  if (const std::optional<uint32_t> period = period_of(settings.slides))
    return metadata.set(prefix + kPeriodKey, *period);
  inexact(context, "GGUF cannot hold the config's layer_types, and llama.cpp takes one layer in {} as full",
          model.recipe->global_every);
}

std::vector<Tensor> tensors_of(const Model& model, const std::vector<float>& divisors) {
  std::vector<Tensor> tensors;
  for (const Slot& slot : model.slots) {
    const Tensor tensor = to_gguf_layout(slot, model.settings);
    // llama.cpp needs norms, biases and routers as f32.
    tensors.push_back(llama_quantize::is_quantizable(tensor) ? tensor : cast(tensor, DType::kF32));
  }
  if (!divisors.empty())
    tensors.push_back(Tensor::from_vector(std::string(kDivisorsName), {divisors.size()}, divisors));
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
  replace_window_by_context(*model.recipe, model.settings, context);
  write_keys(model, prefix, metadata, context);
  const std::vector<float> divisors =
      rope_to_gguf(model.settings.rope, model.settings.head_size, model.recipe->takes_rope_divisors, prefix, metadata,
                   Leniency::of(context));
  write_windows(model, prefix, metadata, context);
  if (model.tokenizer) {
    if (model.generates) tokenizers::leave_chat_prompts_open(*model.tokenizer);
    tokenizers::write_gguf(std::move(*model.tokenizer), metadata, Leniency::of(context));
  } else {
    metadata.set(std::string(tokenizers::kModelKey), std::string(tokenizers::kNoVocabulary[0]));
  }
  const std::vector<Tensor> tensors = tensors_of(model, divisors);
  for (const Tensor& tensor : tensors) file.tensors.add(tensor);
  llama_quantize::relabel(metadata, llama_quantize::plain_file_type(tensors));
  return file;
}

}  // namespace ferry::recipes
