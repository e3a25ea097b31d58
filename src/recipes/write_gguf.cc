#include <algorithm>
#include <map>

#include "base/fail.h"
#include "recipes/gguf_layout.h"
#include "recipes/llama_mixes.h"
#include "recipes/llama_quantize.h"
#include "tensor/values.h"

namespace ferry::recipes {
namespace {

void write_keys(const Model& model, const std::string& prefix, Metadata& metadata, const WarningHandler& on_warning) {
  const Settings& settings = model.settings;
  for (const Key& key : keys_of(*model.recipe)) {
    const auto write = [&](auto field) {
      if (settings.*field != 0) return metadata.set(prefix + std::string(key.gguf), settings.*field);
      if (key.absent != 0.0F)
        warn(on_warning, "GGUF cannot say that there is no {}, and llama.cpp takes {}", key.config, *key.absent);
    };
    std::visit(write, key.field);
  }
  for (const char* key : kHeadSizeKeys) metadata.set(prefix + key, settings.head_size);
  if (!model.recipe->takes_any_head_size && uint64_t{settings.head_size} * settings.heads != settings.width)
    warn(on_warning, "llama.cpp refuses a {} model whose head_dim is not hidden_size / num_attention_heads",
         model.recipe->architecture);
  rope_to_gguf(settings.rope, prefix, metadata);
  if (const float scalar = llama_cpp_query_scalar(*model.recipe, settings); scalar != settings.query_scalar)
    warn(on_warning, "GGUF cannot hold the query_pre_attn_scalar {}, and llama.cpp takes {}", settings.query_scalar,
         scalar);
}

void write_windows(const Model& model, const std::string& prefix, Metadata& metadata,
                   const WarningHandler& on_warning) {
  const Settings& settings = model.settings;
  const uint32_t usual = model.recipe->global_every;
  const bool any_slides = std::find(settings.slides.begin(), settings.slides.end(), true) != settings.slides.end();
  if (usual == 0) {
    if (any_slides && settings.window < settings.context) {
      warn(on_warning, "llama.cpp has no sliding_window for this architecture, so its output differs after {}",
           count_of(settings.window, "token"));
    }
    return;
  }
  // llama.cpp aborts on a window that no layer has. It takes Gemma 3 without one, and Gemma 2 with one that holds all.
  if (any_slides || model.recipe->usual_window != 0)
    metadata.set(prefix + kWindowKey, any_slides ? settings.window : settings.context);
  if (settings.slides == sliding_layers(settings.layers, 0))
    warn(on_warning, "all layers slide, and llama.cpp aborts on a model that has no full_attention layer");
  if (!any_slides || settings.slides == sliding_layers(settings.layers, usual)) return;
  const std::optional<uint32_t> period = period_of(settings.slides);
  if (period) metadata.set(prefix + kPeriodKey, *period);
  warn(on_warning, "the config's layer_types are not the usual ones, a full layer after every {} sliding; {}",
       usual - 1,
       period ? fmt::format("a runtime that does not read {}{} will run it wrongly", prefix, kPeriodKey)
              : "GGUF cannot hold them, and llama.cpp takes the usual");
}

std::vector<Tensor> tensors_of(const Model& model, const WarningHandler& on_warning) {
  std::vector<Tensor> tensors;
  for (const Slot& slot : model.slots) {
    const Tensor tensor = to_gguf_layout(slot, model.settings);
    // llama.cpp needs norms, biases and routers as f32.
    tensors.push_back(llama_quantize::touches(tensor) ? tensor : cast(tensor, DType::kF32));
  }
  if (const std::vector<float>& divisors = model.settings.rope.divisors; model.recipe->takes_rope_divisors) {
    if (!divisors.empty())
      tensors.push_back(Tensor::from_vector(std::string(kDivisorsName), {divisors.size()}, divisors));
  } else if (!divisors.empty()) {
    warn(on_warning, "llama.cpp has no llama3 RoPE scaling for this architecture, and runs with none");
  }
  std::ranges::sort(tensors, llama_quantize::comes_before, &Tensor::name);
  return tensors;
}

// The label for the type that most of the values are in.
uint32_t file_type_of(std::span<const Tensor> tensors) {
  std::map<uint32_t, uint64_t> values;
  for (const Tensor& tensor : tensors) {
    const bool widens_to_f16 = tensor.encoding().block_bytes() == 1 && !tensor.encoding().is_quantized();
    const llama_quantize::Mix* mix = llama_quantize::plain_mix(widens_to_f16 ? DType::kF16 : tensor.dtype());
    values[mix != nullptr ? mix->file_type : 0] += tensor.size();
  }
  return std::ranges::max_element(values, {}, [](const auto& entry) { return entry.second; })->first;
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
  write_keys(model, prefix, metadata, context.on_warning);
  write_windows(model, prefix, metadata, context.on_warning);
  if (model.tokenizer) {
    tokenizers::write_gguf(std::move(*model.tokenizer), metadata, context.on_warning);
  } else {
    metadata.set(std::string(tokenizers::kModelKey), std::string(tokenizers::kNoVocabulary[0]));
  }
  const std::vector<Tensor> tensors = tensors_of(model, context.on_warning);
  for (const Tensor& tensor : tensors) file.tensors.add(tensor);
  llama_quantize::relabel(metadata, file_type_of(tensors));
  return file;
}

}  // namespace ferry::recipes
