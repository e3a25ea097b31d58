// Gives a GGUF's metadata the types that llama.cpp reads. Keys lack their types if the user gives them as text, or if
// they have passed through safetensors, which holds only text. This file also updates the keys in which ComfyUI records
// a tensor's real shape, since those keys contain the tensor's name.
#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "base/names.h"
#include "formats/gguf/gguf.h"
#include "models/gguf/llama_quantize.h"
#include "models/gguf_keys.h"
#include "targets/gguf/target.h"
#include "tensor/archive_details.h"
#include "tensor/value.h"
#include "tensor/values.h"
#include "transform/filter.h"

namespace ferry::gguf {
namespace {

// Returns general.architecture as it will be after the edits.
std::string architecture_after(const Metadata& metadata, const std::vector<MetadataEdit>& edits) {
  const Value* stored = metadata.find(gguf_keys::kArchitecture);
  std::string name = stored != nullptr ? as_text(*stored) : "";
  for (const MetadataEdit& edit : edits) {
    if (edit.key == gguf_keys::kArchitecture) name = edit.value ? as_text(*edit.value) : edit.text;
  }
  return name;
}

// Returns the type that an edit of a well-known key should have. An existing key keeps its type, unless that is a
// string, or is an array where llama.cpp reads a scalar or the reverse.
std::optional<std::string> wanted_type(const Metadata& metadata, const std::string& key, std::string_view text) {
  std::optional<std::string> known = gguf_keys::type_of(key, text);
  const Value* existing = metadata.find(key);
  if (!known || existing == nullptr) return known;
  const std::string own = existing->type_name();
  return own == "str" || own.ends_with("[]") != known->ends_with("[]") ? *known : own;
}

// Returns the id of the token whose text an edit of a key such as tokenizer.ggml.eos_token_id gives in place of an id.
std::optional<uint32_t> token_named_by(const Metadata& metadata, const std::string& key, std::string_view text) {
  const Value* list = metadata.find("tokenizer.ggml.tokens");
  const auto* tokens = list != nullptr ? list->get_if<std::vector<std::string>>() : nullptr;
  const bool takes_token = key.starts_with("tokenizer.ggml.") && key.ends_with("_token_id");
  if (tokens == nullptr || !takes_token || trimmed(text).find_first_not_of("+-.0123456789") == std::string_view::npos)
    return std::nullopt;
  for (const std::string_view spelling : {text, trimmed(text)}) {
    const auto found = std::ranges::find(*tokens, spelling);
    if (found != tokens->end()) return static_cast<uint32_t>(found - tokens->begin());
  }
  fail<std::invalid_argument>("metadata key {}: {} is neither an id nor a token of the vocabulary", quote(key),
                              quote(text));
}

// Gives each edit of a well-known key the type that llama.cpp reads, unless the edit names a type. Throws
// std::invalid_argument for a value that does not fit.
void give_gguf_types(const Metadata& metadata, std::vector<MetadataEdit>& edits) {
  const std::string architecture = architecture_after(metadata, edits);
  for (MetadataEdit& edit : edits) {
    if (!edit.type.empty() && !edit.value) continue;
    std::string text = edit.value ? as_text(*edit.value) : edit.text;
    if (const std::optional<uint32_t> id = token_named_by(metadata, edit.key, text)) {
      edit = {edit.key, std::to_string(*id)};
      text = edit.text;
    }
    const std::optional<std::string> type = wanted_type(metadata, edit.key, text);
    if (!type || (edit.value && edit.value->type_name() == *type)) continue;
    // A float that is a whole number serves as a count.
    if ((type->starts_with('u') || type->starts_with('i')) && text.ends_with(".0")) text.resize(text.size() - 2);
    try {
      edit.value = Value::parse(*type, text);
    } catch (const std::invalid_argument& error) {
      // A key under another prefix than the architecture's may belong to another program and only look like a
      // hyperparameter, so a value of another type is accepted for it.
      const size_t dot = edit.key.find('.');
      if (edit.key.substr(0, dot) != architecture && gguf_keys::is_hyperparameter(edit.key.substr(dot + 1))) continue;
      fail<std::invalid_argument>("metadata key {}: {}", quote(edit.key), error.what());
    }
  }
}

// Whether the source has GGUF's keys as text. That holds for a GGUF that was converted to a format such as safetensors,
// and for a GGUF into which those text keys were copied back.
bool has_keys_as_text(const Archive& source, bool is_gguf) {
  const Value* architecture = source.metadata.find(gguf_keys::kArchitecture);
  if (architecture == nullptr || architecture->get_if<std::string>() == nullptr) return false;
  if (!is_gguf) return !source.format.empty();
  const Value* layers = llama_quantize::block_count(source.metadata);
  return layers != nullptr && layers->get_if<std::string>() != nullptr;
}

// Repairs a model whose tensors were all cast to 16 bits. It widens norms, biases and routers to the f32 that llama.cpp
// needs, and sets general.file_type to match the tensors unless some are quantized.
void restore_tensor_types(Archive& model) {
  model.tensors = transformed(model.tensors, [](const Tensor& tensor) {
    const bool is_narrow = tensor.encoding() == DType::kF16 || tensor.encoding() == DType::kBF16;
    const bool must_be_f32 = tensor.shape().size() == 1 || tensor.name().ends_with("ffn_gate_inp.weight");
    return is_narrow && must_be_f32 ? cast(tensor, DType::kF32) : tensor;
  });
  const std::vector<Tensor> tensors(model.tensors.begin(), model.tensors.end());
  if (!tensors.empty() && std::ranges::none_of(tensors, &Encoding::is_quantized, &Tensor::encoding))
    llama_quantize::relabel(model.metadata, llama_quantize::plain_file_type(tensors));
}

}  // namespace

void adapt_source(Archive& source, bool is_same_format) {
  if (has_keys_as_text(source, is_same_format)) {
    gguf_keys::restore_types(source.metadata);
    if (llama_quantize::is_model(source.metadata)) restore_tensor_types(source);
  }
  for (const auto& [key, value] : source.metadata) {
    if (key.starts_with(kShapeKeyPrefix) && value.get_if<std::string>() != nullptr)
      source.metadata.set(key, list_of<int32_t>(source.metadata, key));
  }
  if (!is_same_format) return;
  // `open` gives a tensor the real shape that ComfyUI's key records. A copy from GGUF to GGUF keeps that key, so it
  // takes the tensor in its stored shape instead.
  const TensorList stored = open_other_parts(source);
  source.tensors = transformed(source.tensors, [&](const Tensor& tensor) {
    const Tensor* found = stored.find(tensor.name());
    return found != nullptr ? *found : tensor;
  });
}

void rename_shape_keys(const TensorList& before, const TensorList& after, Metadata& metadata) {
  const std::string prefix(kShapeKeyPrefix);
  std::unordered_map<std::string, std::string> new_keys;
  auto old = before.begin();
  for (const Tensor& tensor : after) {
    const std::string key = prefix + (old++)->name();
    if (metadata.find(key) != nullptr) new_keys[key] = prefix + tensor.name();
  }
  if (new_keys.empty()) return;
  Metadata renamed;
  for (const auto& [key, value] : metadata) {
    const auto found = new_keys.find(key);
    if (found != new_keys.end() || !key.starts_with(prefix))
      renamed.set(found == new_keys.end() ? key : found->second, value);
  }
  metadata = std::move(renamed);
}

void type_edits(const Metadata& metadata, std::vector<MetadataEdit>& edits, const WarningHandler& on_warning) {
  give_gguf_types(metadata, edits);
  const Value* architecture = metadata.find(gguf_keys::kArchitecture);
  if (architecture == nullptr) return;
  const std::string prefix = as_text(*architecture) + '.';
  for (const MetadataEdit& edit : edits) {
    const bool is_text = !edit.value && edit.type.empty() && metadata.find(edit.key) == nullptr;
    const std::string_view text = trimmed(edit.text);
    const bool is_number = parse_number<double>(text) || text == "true" || text == "false";
    const bool is_for_llama_cpp = edit.key.starts_with(prefix) || edit.key.starts_with("tokenizer.ggml.");
    if (!is_text || !is_for_llama_cpp) continue;
    NearestName nearest(edit.key);
    for (const auto& [key, value] : metadata) nearest.consider(key);
    const bool is_close = nearest.distance() <= 3;
    if (is_number || is_close) {
      warn(on_warning, "the key {} is unknown, so it is a string; {}", quote(edit.key),
           is_close ? fmt::format("did you mean {}?", quote(nearest.name())) : "KEY:u32=VALUE gives a type");
    }
  }
}

void drop_shape_keys(Archive& source) {
  if (!details_of(source).other_parts) return;
  source.metadata =
      without_keys(source.metadata, [](std::string_view key) { return key.starts_with(kShapeKeyPrefix); });
}

}  // namespace ferry::gguf
