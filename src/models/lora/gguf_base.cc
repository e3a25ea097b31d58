// PEFT's and MLX's adapters have the names and layouts of a Hugging Face folder. To merge one into a GGUF, the GGUF is
// viewed as such a folder, the adapter is merged into that view, and the weights that changed are viewed as GGUF's
// tensors again.
#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "models/checkpoint_names.h"
#include "models/lora/gguf.h"
#include "models/lora/tokenizer.h"
#include "models/model.h"
#include "tensor/values.h"

namespace ferry::lora {
namespace {

// The GGUF's own keys stay in the output, so it does not matter here what transformers could not express of them.
models::Model read_leniently(const Archive& file, const Limits& limits) {
  const WarningHandler quiet;
  return models::read_gguf(file, {file.files.empty() ? "the source" : file.files[0], limits, quiet, true});
}

models::Model read_without_tokenizer(Archive file, const Limits& limits) try {
  file.metadata.set(std::string(tokenizers::kModelKey), std::string(tokenizers::kNoVocabulary[0]));
  return read_leniently(file, limits);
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

Metadata keys_of(tokenizers::Tokenizer tokenizer, const models::Model& model, const Leniency& leniency) {
  if (model.generates) tokenizers::omit_eos_from_chat_prompts(tokenizer);
  Metadata keys;
  tokenizers::write_gguf(std::move(tokenizer), keys, leniency);
  return keys;
}

// Sets those of the tokenizer's keys that training has changed. Converters differ in details such as the scores and
// types of tokens, so those keys are replaced only together with the tokens themselves.
void follow_tokenizer(const Archive& base, const Archive& adapter, uint64_t rows, const MergeOptions& options,
                      Metadata& metadata) {
  constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";
  const models::Model model = read_leniently(base, options.limits);
  if (!model.tokenizer) return;
  const std::vector<Attachment> old_files = models::write_folder(model).attachments;
  if (rows > model.embedding().shape()[0]) check_has_tokens(old_files, adapter.attachments, rows, options);
  Json config = Config::read(old_files, kConfigFile, options.limits).json();
  const std::vector<Attachment> files =
      merge_tokenizers({old_files, adapter.attachments, rows, false}, config, options);
  const auto read_keys = [&](const Leniency& leniency) {
    return keys_of(
        tokenizers::read_folder({files, Config(config, std::string(kConfigFile)), static_cast<uint32_t>(rows),
                                 model.family->tokenizer_class, model.tokenizer->pre_tokenizer, options.limits,
                                 leniency.on_warning, leniency.allow_inexact}),
        model, leniency);
  };
  const Metadata before = keys_of(*model.tokenizer, model, {.allow_inexact = true});
  Metadata after = read_keys({.allow_inexact = true});
  const bool has_other_tokens = after.at(kTokensKey) != before.at(kTokensKey);
  if (has_other_tokens) after = read_keys(Leniency::of(options));
  for (const auto& [key, value] : after) {
    const bool is_setting =
        key.ends_with("_token_id") || key.ends_with("_token") || key.starts_with("tokenizer.chat_template");
    if (has_other_tokens || (is_setting && !(before.contains(key) && before.at(key) == value)))
      metadata.set(key, value);
  }
}

}  // namespace

Archive merged_into_gguf(const Archive& base, const Archive& adapter, const MergeOptions& options) {
  const models::Model model = read_without_tokenizer(base, options.limits);
  const Archive folder = as_folder(model);
  // The tokenizer's files are merged last, and only if they can change a key.
  Archive weights = adapter;
  std::erase_if(weights.attachments, [](const Attachment& file) { return file.name != kSettingsFile; });
  MergeOptions unrounded = options;
  unrounded.keeps_types = unrounded.writes_tokenizer = false;
  unrounded.from_gguf = true;
  const Archive result = merged(folder, weights, unrounded);
  refuse_other_task(folder, result);

  TensorList changed = changed_tensors(model, base, folder, result);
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
  if (is_resized || std::ranges::any_of(adapter.attachments, tokenizers::is_tokenizer_file, &Attachment::name))
    follow_tokenizer(base, adapter, rows, options, file.metadata);
  return file;
}

}  // namespace ferry::lora
