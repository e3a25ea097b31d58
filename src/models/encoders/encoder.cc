#include "models/encoders/encoder.h"

#include <algorithm>

#include "models/classifier.h"
#include "models/decoder.h"

namespace ferry::models {
namespace {

// A head that llama.cpp lacks, by the ending of its model's class.
struct UnsupportedHead {
  std::string_view ending;
  std::string_view task;
};
constexpr UnsupportedHead kUnsupportedHeads[] = {
    {"T5ForSequenceClassification", "sequence classification"},
    {"ForMaskedLM", "masked language modeling"},
    {"ForPreTraining", "pre-training"},
    {"ForNextSentencePrediction", "next sentence prediction"},
    {"ForTokenClassification", "token classification"},
    {"ForQuestionAnswering", "question answering"},
    {"ForMultipleChoice", "multiple choice"},
    {"ForCausalLM", "causal language modeling"},
    {"LMHeadModel", "causal language modeling"},
};

bool is_embedder(const Model& model) {
  return model.pooling.mode != Pooling::Mode::kNone && model.pooling.mode != Pooling::Mode::kRank;
}

// Returns those of `heads` of which the folder has a tensor.
std::vector<std::string_view> heads_in_folder(const Keys& keys, std::span<const std::string_view> heads) {
  // Every head of these families has at least one of these tensors.
  constexpr std::string_view kParts[] = {"weight",
                                         "bias",
                                         "dense.weight",
                                         "out_proj.weight",
                                         "predictions.bias",
                                         "predictions.transform.dense.weight",
                                         "seq_relationship.weight"};
  std::vector<std::string_view> found;
  for (const std::string_view head : heads) {
    const auto is_there = [&](std::string_view part) { return keys.in_folder(fmt::format("{}{}", head, part)); };
    if (std::ranges::any_of(kParts, is_there)) found.push_back(head);
  }
  return found;
}

}  // namespace

void refuse_unsupported_head(Keys& keys, std::span<const std::string_view> heads) {
  const std::vector<std::string_view> present = heads_in_folder(keys, heads);
  if (present.empty() || is_embedder(keys.model())) return;
  const std::span<const Json> classes = keys.config().list("architectures");
  const std::string_view name = classes.empty() ? "" : trimmed(classes[0].text);
  const auto* found =
      std::ranges::find_if(kUnsupportedHeads, [&](const UnsupportedHead& one) { return name.ends_with(one.ending); });
  const bool is_named = found != std::end(kUnsupportedHeads);
  if (!is_named && !name.empty()) return;  // A bare model ignores any head in its checkpoint.
  std::string options;
  for (const std::string_view head : present) options += fmt::format(" --exclude '{}*'", head);
  inexact(keys, "llama.cpp cannot run {}, so the output is only the encoder, as it is with{}",
          is_named ? fmt::format("the head for {} of a {}", found->task, printable(name))
                   : "a head whose class the config does not name",
          options);
}

uint64_t encoder_sizes(Keys& keys, std::string_view mlp_size) {
  const Hyperparameters& config = keys.config();
  keys.size("num_hidden_layers", "block_count");
  config.layers();  // This refuses too many layers.
  const uint64_t hidden_size = keys.size("hidden_size", "embedding_length");
  keys.size(mlp_size, "feed_forward_length");
  const uint64_t heads = keys.size("num_attention_heads", "attention.head_count");
  config.require(hidden_size % heads == 0,
                 fmt::format("a hidden size of {}, which is no multiple of its {} heads", hidden_size, heads));
  keys.derived("attention.head_count_kv", heads);
  keys.derived("attention.key_length", hidden_size / heads);
  keys.derived("attention.value_length", hidden_size / heads);
  vocabulary_size(keys);
  keys.fixed_flag("is_causal", false);
  if (keys.to_gguf()) keys.set("attention.causal", false);
  // llama.cpp never masks later tokens in an encoder. Its converter writes a LayerNorm's epsilon under both names.
  keys.ignore({"attention.causal", "attention.layer_norm_rms_epsilon"});
  return hidden_size / heads;
}

void gelu_activation(Keys& keys, std::string_view key) {
  constexpr std::string_view kWithTanh[] = {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast",
                                            "gelu_accurate"};
  // This key lets a new folder get the approximation back. Nearly all encoders were trained with the exact function.
  const std::string record = fmt::format("general.tensorferry.{}", key);
  const std::string name =
      keys.to_gguf() ? keys.config().text(key) : keys.metadata().get<std::string>(record).value_or("");
  if (std::ranges::count(kWithTanh, name) == 0) return keys.fixed(key, {"gelu", "gelu_python"});
  keys.to_gguf() ? keys.model().keys.set(record, name) : keys.config().set(key, json_text(name));
}

bool encoder_head(Keys& keys, std::span<const std::string_view> heads) {
  refuse_unsupported_head(keys, heads);
  if (!is_embedder(keys.model()) && is_classifier(keys.config()) && heads_in_folder(keys, heads).empty() &&
      keys.in_folder(keys.model().family->embedding)) {
    inexact(keys,
            "the config names a classifier, but its tensors are absent, so the output is only the encoder, as it is "
            "with --metadata {}=0",
            keys.full_name(kPoolingKey));
    forget_classifier(keys.config());
    keys.model().pooling = {};
  }
  return classifier_keys(keys);
}

void leave_out_heads(const Module& model, std::span<const std::string_view> heads) {
  for (const std::string_view head : heads) {
    // A classifier's head must have no tensors but the expected ones.
    if (head != "classifier." || !is_classifier(model.config())) model.root().child(head).leave_out("");
  }
  // Older checkpoints store these two buffers, which count the positions and hold zeros.
  model.leave_out_all("embeddings.position_ids", "");
  model.leave_out_all("embeddings.token_type_ids", "");
}

void encoder_embedding(const Module& model, std::string_view name, std::string_view decoder) {
  const Hyperparameters& config = model.config();
  if (model.in_folder(name) || !model.root().in_folder(decoder) || !config.flag("tie_word_embeddings"))
    return model.embedding();
  model.root().add(decoder, kGgufEmbedding, {config.size("vocab_size"), config.size("hidden_size")});
}

void unwrap_bare_encoder(TensorList& tensors, const Json& config) {
  if (config.find("id2label") != nullptr) return;
  TensorList bare;
  for (const Tensor& tensor : tensors) bare.add(tensor.renamed(tensor.name().substr(tensor.name().find('.') + 1)));
  tensors = std::move(bare);
}

}  // namespace ferry::models
