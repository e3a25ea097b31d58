// PEFT's and MLX's adapters have the names and layouts of a Hugging Face folder. To merge one into a GGUF, the GGUF is
// viewed as such a folder, the adapter is merged into that view, and the weights that changed are viewed as GGUF's
// tensors again.
#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "models/checkpoint_names.h"
#include "models/hf/modules.h"
#include "models/lora/base_model.h"
#include "models/lora/gguf.h"
#include "models/lora/gguf_tokenizer.h"
#include "tensor/values.h"

namespace ferry::lora {
namespace {

models::Model read_base(const Archive& file, const Limits& limits) try {
  return read_without_tokenizer(file, limits);
} catch (const UnsupportedError& error) {
  fail<UnsupportedError>("{}; an adapter from llama.cpp's convert_lora_to_gguf.py merges into any architecture",
                         error.what());
}

// Returns the model's weights under the folder's names, with as much of a config as the merge reads.
Archive as_folder(const models::Model& model) {
  Archive folder;
  for (const models::Weight& weight : model.weights) {
    for (size_t i = 0; i < weight.tensors.size(); ++i)
      folder.tensors.add(weight.tensors[i].renamed(weight.folder[i].name));
  }
  const Json config = json_object({{"architectures", json_array({json_text(model.family->classes[0])})},
                                   {"model_type", json_text(model.family->model_type())},
                                   {"tie_word_embeddings", json_flag(!model.has_head())}});
  folder.attachments = {json_attachment(kConfigFile, config)};
  return folder;
}

// Returns the GGUF tensors of all weights that differ in `merged`.
TensorList changed_tensors(const models::Model& model, const Archive& base, const Archive& folder,
                           const Archive& merged) {
  TensorList changed;
  for (models::Weight weight : model.weights) {
    const auto is_kept = [&](const models::Slot& slot) {
      return merged.at(slot.name).data() == folder.at(slot.name).data();
    };
    if (std::ranges::all_of(weight.folder, is_kept)) continue;
    for (size_t i = 0; i < weight.tensors.size(); ++i) weight.tensors[i] = merged.at(weight.folder[i].name);
    for (const Tensor& tensor : weight.to_gguf()) {
      // A weight that is several tensors in GGUF may have changed in only some of them.
      if (weight.gguf.size() == 1 || !same_values(tensor, base.at(tensor.name()))) changed.add(tensor);
    }
  }
  return changed;
}

void refuse_other_task(const Archive& folder, const Archive& merged) {
  for (const auto& [one, other] : {std::pair(&merged, &folder), std::pair(&folder, &merged)}) {
    for (const Tensor& tensor : one->tensors) {
      if (other->tensors.find(tensor.name()) != nullptr || (one == &merged && tensor.name() == models::kHead)) continue;
      fail<UnsupportedError>(
          "the adapter makes a classifier of the model, and the GGUF has no place for its head; write a folder");
    }
  }
}

// Throws unless each weight of the merged file has the shape that llama.cpp expects from its keys and its embedding.
void check_merged_shapes(const Archive& file, const models::Model& base, const Limits& limits) {
  std::vector<Tensor> unmatched;
  const uint64_t tokens = read_without_tokenizer(file, limits, &unmatched).config.size("vocab_size");
  for (const Tensor& tensor : unmatched) {
    const auto holds_it = [&](const models::Weight& weight) {
      return std::ranges::count(weight.gguf, tensor.name()) != 0;
    };
    if (tensor.name() != models::kGgufHead && std::ranges::none_of(base.weights, holds_it)) continue;
    fail<FormatError>("the adapter leaves the model with {}, and {} with the shape {}, so llama.cpp would not load it",
                      count_of(tokens, "token"), quote(tensor.name()), format_shape(tensor.shape()));
  }
}

bool may_change_tokenizer(const Attachment& file) {
  return tokenizers::is_tokenizer_file(file.name) || file.name == kGenerationFile;
}

}  // namespace

Archive merged_into_gguf(const Archive& base, const Archive& adapter, const MergeOptions& options) {
  const models::Model model = read_base(base, options.limits);
  const Archive folder = as_folder(model);
  // The tokenizer's files are merged last, and only if they can change a key.
  Archive weights = adapter;
  std::erase_if(weights.attachments, [](const Attachment& file) { return file.name != kSettingsFile; });
  MergeOptions unrounded = options;
  unrounded.keeps_types = unrounded.writes_tokenizer = false;
  unrounded.from_gguf = true;
  unrounded.model = &model;
  const Archive result = merged(folder, weights, unrounded);
  refuse_other_task(folder, result);

  TensorList changed = changed_tensors(model, base, folder, result);
  const models::Context context{"the adapter", options.limits, options.on_warning, options.allow_inexact};
  for (const Tensor& dense : models::dense_tensors_trained_with(adapter.attachments, model, context))
    changed.add(dense);
  const std::string_view architecture = model.family->architecture;
  const Tensor* new_head = model.has_head() ? nullptr : result.tensors.find(models::kHead);
  if (new_head != nullptr && takes_own_head(architecture)) {
    changed.add(new_head->renamed(std::string(models::kGgufHead)));
  } else if (new_head != nullptr) {
    report_fixed_head(architecture, options);
  }
  Archive file = with_merged_tensors(base, adapter, changed, options);

  const uint64_t rows = result.at(model.weights[0].folder[0].name).shape()[0];
  const bool is_resized = rows != model.embedding().shape()[0];
  if (is_resized) check_token_count(options.limits, "the adapter", rows);
  if (const std::string key = fmt::format("{}.vocab_size", architecture); is_resized && file.metadata.contains(key))
    file.metadata.set(key, static_cast<uint32_t>(rows));
  check_merged_shapes(file, model, options.limits);
  if (is_resized || std::ranges::any_of(adapter.attachments, may_change_tokenizer))
    follow_tokenizer(base, adapter, rows, options, file.metadata);
  return file;
}

}  // namespace ferry::lora
