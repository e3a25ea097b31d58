// The rules that recognize Ollama's Gemma 3 files, and the defaults for their missing keys, are those of Ollama's
// llama/compat.
#include "models/gguf/ollama.h"

#include <algorithm>

#include "base/fail.h"
#include "models/gguf_keys.h"

namespace ferry::models {
namespace {

constexpr const char* kEpsilonKey = "gemma3.attention.layer_norm_rms_epsilon";
constexpr std::string_view kOwnKeys[] = {"gemma3.mm.tokens_per_image", "gemma3.rope.global.freq_base",
                                         "gemma3.rope.local.freq_base", "tokenizer.ggml.add_padding_token",
                                         "tokenizer.ggml.add_unknown_token"};
constexpr std::pair<const char*, const char*> kRenamedKeys[] = {
    {"gemma3.rope.global.freq_base", "gemma3.rope.freq_base"},
    {"gemma3.rope.local.freq_base", "gemma3.rope.freq_base_swa"},
    {"gemma3.rope.scaling.beta_fast", "gemma3.rope.scaling.yarn_beta_fast"},
    {"gemma3.rope.scaling.beta_slow", "gemma3.rope.scaling.yarn_beta_slow"},
};

// Gemma's chat format. Gemma has no system role, so a system message goes at the start of the user's first turn.
constexpr std::string_view kChatTemplate =
    "{{ bos_token }}"
    "{% set has_system = messages[0]['role'] == 'system' %}"
    "{% for turn in (messages[1:] if has_system else messages) %}"
    "{{ '<start_of_turn>' + ('model' if turn['role'] == 'assistant' else turn['role']) + '\\n' }}"
    "{% if has_system and loop.first %}{{ messages[0]['content'] + '\\n\\n' }}{% endif %}"
    "{{ (turn['content'] | trim) + '<end_of_turn>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}";

bool is_ollama_vision_tensor(const Tensor& tensor) {
  return tensor.name().starts_with("v.") || tensor.name().starts_with("mm.");
}

bool is_ollama_gemma3(const Archive& source) {
  const auto has = [&](std::string_view key) { return source.metadata.find(key) != nullptr; };
  return source.metadata.get<std::string>(gguf_keys::kArchitecture) == "gemma3" &&
         (std::ranges::any_of(kOwnKeys, has) || !has(kEpsilonKey) ||
          std::ranges::any_of(source.tensors, is_ollama_vision_tensor));
}

void complete_keys(Metadata& metadata) {
  const auto set_default = [&](const char* key, Value value) {
    if (metadata.find(key) == nullptr) metadata.set(key, std::move(value));
  };
  for (const auto& [own, usual] : kRenamedKeys) {
    if (const Value* value = metadata.find(own)) set_default(usual, *value);
  }
  set_default(kEpsilonKey, 1e-6F);
  set_default("gemma3.rope.freq_base", 1e6F);
  set_default("tokenizer.ggml.add_space_prefix", false);
  set_default("tokenizer.chat_template", std::string(kChatTemplate));
  // The models from 4B up have this context length, and scale their RoPE linearly to reach it.
  constexpr uint32_t kLongContext = 131072;
  if (metadata.get<uint32_t>("gemma3.context_length") >= kLongContext) {
    set_default("gemma3.rope.scaling.type", std::string("linear"));
    set_default("gemma3.rope.scaling.factor", 8.0F);
  }
}

template <class Item>
void truncate_list(Metadata& metadata, const char* key, uint64_t size) {
  std::optional<std::vector<Item>> list = metadata.get<std::vector<Item>>(key);
  if (!list || list->size() <= size) return;
  list->resize(size);
  metadata.set(key, std::move(*list));
}

}  // namespace

Archive without_ollama_dialect(Archive source, const WarningHandler& on_warning) {
  if (!is_ollama_gemma3(source)) return source;
  complete_keys(source.metadata);
  // Ollama's token lists end with the image token, for which the embedding has no row.
  if (const Tensor* embedding = source.tensors.find("token_embd.weight");
      embedding != nullptr && !embedding->shape().empty()) {
    const uint64_t rows = embedding->shape()[0];
    truncate_list<std::string>(source.metadata, "tokenizer.ggml.tokens", rows);
    truncate_list<float>(source.metadata, "tokenizer.ggml.scores", rows);
    truncate_list<int32_t>(source.metadata, "tokenizer.ggml.token_type", rows);
  }
  TensorList text_model;
  for (const Tensor& tensor : source.tensors) {
    if (!is_ollama_vision_tensor(tensor)) text_model.add(tensor);
  }
  if (text_model.size() != source.tensors.size())
    warn(on_warning, "only the text model is converted, and not the vision tower");
  source.tensors = std::move(text_model);
  return source;
}

}  // namespace ferry::models
