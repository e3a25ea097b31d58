// BERT, and the models that llama.cpp runs in its architecture: RoBERTa, XLM-RoBERTa, CamemBERT and DistilBERT. They
// have learned positions, and a LayerNorm after each residual sum.
//
// RoBERTa differs from BERT in where its positions start, and in the names of its classifier. DistilBERT has other
// names throughout, and no token types. A BERT cross-encoder gets an extra layer, which bert_type_layer.h describes.
#include <algorithm>

#include "models/classifier.h"
#include "models/encoders/bert_transforms.h"
#include "models/encoders/bert_type_layer.h"
#include "models/encoders/encoder.h"
#include "models/gguf_keys.h"
#include "models/hf/modules.h"
#include "tokenizers/tokenizer.h"

namespace ferry::models::bert {
namespace {

constexpr const char* kTypeCountKey = "tokenizer.ggml.token_type_count";
constexpr const char* kPadKey = "tokenizer.ggml.padding_token_id";
// RoBERTa's pad_token_id decides its positions, and the tokenizer may have another.
constexpr const char* kConfigPadKey = "general.tensorferry.pad_token_id";
// The id of [SEP] in a model that has a type layer. The config carries it to the weights under the same key.
constexpr std::string_view kSeparatorKey = gguf_keys::kTypeLayer.substr(std::string_view("bert.").size());

constexpr std::string_view kEmbedding = "embeddings.word_embeddings.weight";
constexpr std::string_view kPositions = "embeddings.position_embeddings.weight";
constexpr std::string_view kTypes = "embeddings.token_type_embeddings.weight";
constexpr std::string_view kGgufPositions = "position_embd.weight";
constexpr std::string_view kGgufTypes = "token_types.weight";

// The number of RoBERTa's positions that a GGUF lacks. It is in the config only if the source is a GGUF, and
// max_position_embeddings is then the longest input, until `finish_folder` adds the two.
constexpr std::string_view kSkippedKey = "tensorferry.skipped_positions";

constexpr std::string_view kBertHeads[] = {"cls.", "classifier.", "qa_outputs."};
constexpr std::string_view kRobertaHeads[] = {"lm_head.", "classifier.", "qa_outputs."};
constexpr std::string_view kDistilBertHeads[] = {"vocab_transform.", "vocab_layer_norm.", "vocab_projector.",
                                                 "pre_classifier.",  "classifier.",       "qa_outputs."};

// ---- Keys

// Returns the model_type of a GGUF. Any file can be expressed as a BERT, but another converter's RoBERTa comes back as
// one. It is known by its tokenizer and its single token type.
std::string type_of_gguf(const Metadata& metadata) {
  constexpr std::string_view kKnown[] = {"bert", "roberta", "xlm-roberta", "camembert", "distilbert"};
  std::string named = metadata.get<std::string>(kFamilyKey).value_or("");
  if (std::ranges::count(kKnown, named) != 0) return named;
  if (metadata.get<uint32_t>(kTypeCountKey) != 1U || metadata.find(kPadKey) == nullptr) return "bert";
  const std::string tokenizer = metadata.get<std::string>(tokenizers::kModelKey).value_or("");
  return tokenizer == "gpt2" ? "roberta" : tokenizer == "t5" ? "xlm-roberta" : "bert";
}

void shared_keys(Keys& keys, std::string_view mlp_size, std::string_view activation) {
  encoder_sizes(keys, mlp_size);
  gelu_activation(keys, activation);
  keys.ignore({"rope.dimension_count", "rope.freq_base", "rope.scaling.type"});
  if (keys.to_gguf()) keys.model().keys.set(kFamilyKey, std::string(keys.model().family->model_type()));
}

// Maps the keys that BERT and RoBERTa share.
void layer_keys(Keys& keys) {
  shared_keys(keys, "intermediate_size", "hidden_act");
  keys.positive("layer_norm_eps", "attention.layer_norm_epsilon");
  keys.fixed("position_embedding_type", {"absolute"});
  keys.fixed_flag("is_decoder", false);
  keys.fixed_flag("add_cross_attention", false);
}

// Returns the tokenizer's class in lower case. It is empty if the folder names none.
std::string tokenizer_class(const Keys& keys) {
  const std::string name = text_of(keys.folder_file(tokenizers::kSettingsFile).find("tokenizer_class"));
  return name.empty() ? keys.config().text("tokenizer_class") : name;
}

// Whether transformers gives the second text of a pair the type 1. With RoBERTa's tokenizers, for one, it does not.
bool has_pair_types(const Keys& keys) {
  if (keys.config().size("type_vocab_size") == 1) return false;
  const Config settings = keys.folder_file(tokenizers::kSettingsFile);
  if (const std::span<const Json> inputs = settings.list("model_input_names"); !inputs.empty())
    return std::ranges::count(inputs, "token_type_ids", &Json::text) != 0;
  const std::string name = tokenizer_class(keys);
  if (name.empty()) return keys.model().family->model_type() == "bert";
  return name.starts_with("bert") || name.starts_with("electra");
}

// Whether sentence-transformers has saved the model as a cross-encoder, whose input is always a pair of texts. The
// head does not tell, since a classifier of single texts may have one label too.
bool is_cross_encoder(const Keys& keys) {
  return keys.config().has("sbert_ce_default_activation_function") || keys.config().has("sentence_transformers") ||
         text_of(keys.folder_file(kSentenceModelFile).find("model_type")) == "crossencoder";
}

// Returns the id of [SEP]. The tokenizer is read only after the weights, so `check_separator` confirms the result.
uint64_t separator_id(const Keys& keys) {
  constexpr uint64_t kInGooglesVocabularies = 102;
  const Config settings = keys.folder_file(tokenizers::kSettingsFile);
  const std::string named = tokenizers::token_in(settings.find("sep_token"));
  const auto is_it = [&](const Json& token) {
    return tokenizers::token_in(&token) == (named.empty() ? "[SEP]" : named);
  };
  const Config tokenizer = keys.folder_file(tokenizers::kJsonFile);
  for (const Json& token : tokenizer.list("added_tokens")) {
    if (is_it(token)) return Config(token, tokenizer.where()).count("id").value_or(kInGooglesVocabularies);
  }
  const Config by_id = settings.part("added_tokens_decoder");
  for (const Json& token : by_id.json().items) {
    if (is_it(token)) return parse_number<uint32_t>(token.key).value_or(kInGooglesVocabularies);
  }
  return kInGooglesVocabularies;
}

void check_separator(const Model& model, const Context& /*context*/) {
  if (!model.config.has(kSeparatorKey) || model.tokenizer->ids[tokenizers::kEos] == model.config.count(kSeparatorKey))
    return;
  fail<UnsupportedError>(
      "a BERT cross-encoder needs its sep_token among the added_tokens of {}; save the tokenizer again",
      tokenizers::kJsonFile);
}

bool has_room_for_type_layer(const Hyperparameters& config) {
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t heads = config.size("num_attention_heads");
  return config.size("type_vocab_size") == 2 && hidden_size >= kLeastSizeForTypeLayer && heads >= 2 &&
         hidden_size / heads >= 2;
}

void token_types_to_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  uint64_t rows = config.size("type_vocab_size");
  config.set(kSeparatorKey, Json());
  if (is_classifier(config) && has_pair_types(keys)) {
    if (keys.model().family->model_type() == "bert" && is_cross_encoder(keys) && has_room_for_type_layer(config)) {
      config.set_count(kSeparatorKey, std::min(separator_id(keys), config.size("vocab_size") - 1));
      keys.count(kSeparatorKey, kSeparatorKey);
      keys.set_count("block_count", config.layers() + 1);
      rows = type_rows_with_layer(config.size("max_position_embeddings"));
      warn(keys.context().on_warning,
           "llama.cpp has no token types, so an extra first layer finds them; it takes 5 of the embedding's {} "
           "channels, so the scores differ slightly from transformers'",
           config.size("hidden_size"));
    } else {
      warn(keys.context().on_warning,
           "llama.cpp gives every token the type 0, so a single text scores rightly, but a pair does not");
    }
  }
  keys.model().keys.set(kTypeCountKey, static_cast<uint32_t>(rows));
}

void token_types_from_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  if (keys.find(kSeparatorKey) == nullptr) {
    // The tensor decides. ggml does not count the axis of a single row.
    const Tensor* types = keys.find_tensor(kGgufTypes);
    return config.set_count("type_vocab_size", types == nullptr             ? 2
                                               : types->shape().size() == 2 ? types->shape()[0]
                                                                            : 1);
  }
  config.set_count("type_vocab_size", 2);
  if (keys.count(kSeparatorKey, kSeparatorKey) >= config.size("vocab_size") || config.layers() == 1 ||
      !has_room_for_type_layer(config) || config.has(kSkippedKey))
    fail<FormatError>("{}: metadata key {} does not fit the model", printable(keys.context().where),
                      quote(keys.full_name(kSeparatorKey)));
  config.set_count("num_hidden_layers", config.layers() - 1);
  config.set("sentence_transformers", json_object());
}

void bert_keys(Keys& keys) {
  layer_keys(keys);
  keys.size("max_position_embeddings", "context_length");
  const bool classifies = encoder_head(keys, kBertHeads);
  keys.to_gguf() ? token_types_to_gguf(keys) : token_types_from_gguf(keys);
  if (classifies && keys.from_gguf() && keys.find_tensor("cls.weight") == nullptr) {
    warn(keys.context().on_warning,
         "the classifier has no pooler, which llama.cpp's converter drops, so the folder scores as llama.cpp does with "
         "this file, and not as the original model");
  }
}

// RoBERTa's first token has the position pad_token_id + 1.
void roberta_keys(Keys& keys) {
  Hyperparameters& config = keys.config();
  layer_keys(keys);
  if (keys.from_gguf()) {
    const uint32_t of_tokenizer = keys.metadata().get<uint32_t>(kPadKey).value_or(1);
    config.set_count("pad_token_id", keys.metadata().get<uint32_t>(kConfigPadKey).value_or(of_tokenizer));
  }
  if (!config.has("pad_token_id") || config.count("pad_token_id") >= config.size("vocab_size"))
    config.refuse("pad_token_id", "the id of a token");
  const uint64_t skipped = config.count("pad_token_id") + 1;
  if (keys.to_gguf()) {
    const uint64_t rows = config.size("max_position_embeddings");
    config.require(rows > skipped, fmt::format("{} positions, which start only after the pad_token_id", rows));
    keys.set_count("context_length", rows - skipped);
    keys.model().keys.set(kConfigPadKey, static_cast<uint32_t>(skipped - 1));
  } else {
    keys.size("max_position_embeddings", "context_length");
    config.set_count(kSkippedKey, skipped);
  }
  encoder_head(keys, kRobertaHeads);
  keys.to_gguf() ? token_types_to_gguf(keys) : token_types_from_gguf(keys);
}

// transformers does not count a token with the config's pad_token_id, wherever it stands.
void check_padding(const Model& model, const Context& context) {
  const uint64_t id = model.config.count("pad_token_id");
  const tokenizers::Tokenizer& tokenizer = *model.tokenizer;
  if ((tokenizer.add_bos_token && tokenizer.ids[tokenizers::kBos] == id) ||
      (tokenizer.add_eos_token && tokenizer.ids[tokenizers::kEos] == id))
    inexact(context, "the pad_token_id {} is in every text, where transformers gives it no position but llama.cpp does",
            id);
}

void distilbert_keys(Keys& keys) {
  shared_keys(keys, "hidden_dim", "activation");
  keys.size("max_position_embeddings", "context_length");
  keys.derived_value("attention.layer_norm_epsilon", 1e-12F);
  if (keys.to_gguf()) keys.model().keys.set(kTypeCountKey, uint32_t{1});  // llama.cpp needs the key even so.
  if (encoder_head(keys, kDistilBertHeads)) {
    inexact(keys, "DistilBERT's classifier has a ReLU, where llama.cpp applies tanh, so the scores differ{}",
            keys.to_gguf() ? "; --exclude '*classifier.*' gives the encoder alone" : "");
  }
}

// ---- Weights

// The names of a layer's parts in a folder.
struct LayerNames {
  std::string_view query, key, value, output, attention_norm, up, down, output_norm;
};
constexpr LayerNames kBertLayer = {
    "attention.self.query",       "attention.self.key", "attention.self.value", "attention.output.dense",
    "attention.output.LayerNorm", "intermediate.dense", "output.dense",         "output.LayerNorm"};
constexpr LayerNames kDistilBertLayer = {"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin",
                                         "sa_layer_norm",   "ffn.lin1",        "ffn.lin2",        "output_layer_norm"};

void query_key_value(const Module& layer, const LayerNames& names) {
  const uint64_t size = layer.config().size("hidden_size");
  if (!layer.in_gguf("attn_qkv.weight")) {
    layer.linear(names.query, "attn_q", size, size, true);
    layer.linear(names.key, "attn_k", size, size, true);
    layer.linear(names.value, "attn_v", size, size, true);
    return;
  }
  for (const auto& [part, shape] : {Slot{"weight", {size, size}}, Slot{"bias", {size}}}) {
    std::vector<Slot> slots;
    for (const std::string_view name : {names.query, names.key, names.value})
      slots.push_back({fmt::format("{}.{}", name, part), shape});
    layer.add_group(std::move(slots), {fmt::format("attn_qkv.{}", part)}, {concatenate(0)});
  }
}

// Whether the model has a type layer. A folder that is compared with another converter's GGUF goes without.
bool has_type_layer(const Module& model) {
  const bool gguf_lacks_it =
      model.in_gguf(kGgufEmbedding) && !model.in_gguf(fmt::format("blk.{}.ffn_up.weight", model.config().layers()));
  return model.config().has(kSeparatorKey) && !(gguf_lacks_it && model.in_folder(kEmbedding));
}

// `first` is the number of layers that GGUF has before the model's own.
void norm_and_layers(const Module& model, std::string_view folder, const LayerNames& names, uint64_t mlp_size,
                     uint64_t first = 0) {
  const uint64_t hidden_size = model.config().size("hidden_size");
  model.layer_norm("embeddings.LayerNorm", first == 0 ? "token_embd_norm" : "blk.0.layer_output_norm", hidden_size);
  for (uint64_t index = 0; index < model.config().layers(); ++index) {
    const Module layer = model.child(fmt::format("{}{}.", folder, index), fmt::format("blk.{}.", first + index));
    query_key_value(layer, names);
    layer.linear(names.output, "attn_output", hidden_size, hidden_size, true);
    layer.layer_norm(names.attention_norm, "attn_output_norm", hidden_size);
    layer.linear(names.up, "ffn_up", mlp_size, hidden_size, true);
    layer.linear(names.down, "ffn_down", hidden_size, mlp_size, true);
    layer.layer_norm(names.output_norm, "layer_output_norm", hidden_size);
  }
}

Shape shape_of_positions(const Hyperparameters& config) {
  return {config.size("max_position_embeddings") + config.count(kSkippedKey), config.size("hidden_size")};
}

// `transforms` act on the positions.
void positions_and_types(const Module& model, Transforms transforms) {
  const Hyperparameters& config = model.config();
  const Slot positions{std::string(kPositions), shape_of_positions(config)};
  const Slot types{std::string(kTypes), {config.size("type_vocab_size"), config.size("hidden_size")}};
  for (Transform& transform : transforms) transform = only(0, std::move(transform));
  std::vector<std::string> gguf = {std::string(kGgufPositions), std::string(kGgufTypes)};
  // Another converter's DistilBERT has no types.
  if (model.in_gguf(kGgufPositions) && !model.in_gguf(kGgufTypes) && !model.in_folder(kTypes)) {
    gguf.pop_back();
    transforms.push_back(without_token_types());
  }
  model.add_group({positions, types}, std::move(gguf), std::move(transforms));
}

void embeddings_with_type_layer(const Module& model) {
  const Hyperparameters& config = model.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t head_dim = hidden_size / config.size("num_attention_heads");
  model.add_group({{std::string(kEmbedding), {config.size("vocab_size"), hidden_size}},
                   {std::string(kPositions), shape_of_positions(config)},
                   {std::string(kTypes), {2, hidden_size}}},
                  type_layer_names(),
                  {with_type_layer(config.count(kSeparatorKey), head_dim, config.size("intermediate_size"))});
}

// Adds the weights that BERT and RoBERTa share. `decoder` is as in `encoder_embedding`.
void encoder_weights(const Module& model, std::string_view decoder, Transforms positions) {
  const Hyperparameters& config = model.config();
  if (has_type_layer(model)) {
    embeddings_with_type_layer(model);
  } else {
    encoder_embedding(model, kEmbedding, decoder);
    positions_and_types(model, std::move(positions));
  }
  norm_and_layers(model, "encoder.layer.", kBertLayer, config.size("intermediate_size"), has_type_layer(model) ? 1 : 0);
  model.child("pooler.").leave_out("");
  // `keys` has refused the settings that these tensors come with.
  if (config.text("position_embedding_type").starts_with("relative")) model.leave_out_all("distance_embedding.", "");
  if (config.flag("add_cross_attention")) model.leave_out_all("crossattention.", "");
}

// Adds a head that is a linear layer, tanh and the output. `dense` is the name of the first in `holder`.
void classifier(const Module& holder, std::string_view dense, std::string_view output) {
  const uint64_t hidden_size = holder.config().size("hidden_size");
  holder.linear(dense, "cls", hidden_size, hidden_size, true);
  classifier_output(holder.root(), output, true);
}

void classifier_without_pooler(const Module& model) {
  const uint64_t hidden_size = model.config().size("hidden_size");
  const uint64_t labels = label_count(model.config());
  model.root().add_group({{"bert.pooler.dense.weight", {hidden_size, hidden_size}},
                          {"bert.pooler.dense.bias", {hidden_size}},
                          {"classifier.weight", {labels, hidden_size}}},
                         {"cls.output.weight"}, {without_pooler()});
  model.root().add("classifier.bias", "cls.output.bias", {labels});
}

void bert_weights(const Module& model) {
  encoder_weights(model, "cls.predictions.decoder.weight", {});
  leave_out_heads(model, kBertHeads);
  if (!is_classifier(model.config())) return;
  if (model.in_gguf("cls.output.weight") && !model.in_gguf("cls.weight") && !model.in_folder("pooler.dense.weight"))
    return classifier_without_pooler(model);
  classifier(model, "pooler.dense", "classifier");
}

void roberta_weights(const Module& model) {
  encoder_weights(model, "lm_head.decoder.weight", {skip_positions(model.config().count("pad_token_id") + 1)});
  leave_out_heads(model, kRobertaHeads);
  if (is_classifier(model.config())) classifier(model.root(), "classifier.dense", "classifier.out_proj");
}

void distilbert_weights(const Module& model) {
  const Hyperparameters& config = model.config();
  encoder_embedding(model, kEmbedding, "vocab_projector.weight");
  model.add(kPositions, kGgufPositions, shape_of_positions(config));
  norm_and_layers(model, "transformer.layer.", kDistilBertLayer, config.size("hidden_dim"));
  leave_out_heads(model, kDistilBertHeads);
  if (is_classifier(config)) classifier(model.root(), "pre_classifier", "classifier");
}

void finish_folder(TensorList& tensors, Json& config) {
  unwrap_bare_encoder(tensors, config);
  if (const std::optional<int64_t> skipped = integer_of(config.find(kSkippedKey))) {
    const int64_t longest = integer_of(config.find("max_position_embeddings")).value_or(0);
    config.set("max_position_embeddings", json_integer(longest + *skipped));
    config.set("pad_token_id", json_integer(*skipped - 1));
  }
  std::erase_if(config.items,
                [](const Json& member) { return member.key == kSkippedKey || member.key == kSeparatorKey; });
}

// ---- Families

Family bert_family() {
  return {.model_types = {"bert"},
          .classes = {"BertModel", "BertForSequenceClassification", "BertForMaskedLM", "BertForPreTraining",
                      "BertForNextSentencePrediction", "BertForTokenClassification", "BertForQuestionAnswering",
                      "BertForMultipleChoice", "BertLMHeadModel"},
          .architecture = "bert",
          .tokenizer_class = "BertTokenizer",
          .defaults = R"({"vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
              "intermediate_size": 3072, "hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2,
              "layer_norm_eps": 1e-12, "position_embedding_type": "absolute", "tie_word_embeddings": true})",
          .generates = false,
          .body = "bert.",
          .embedding = kEmbedding,
          .keys = bert_keys,
          .weights = bert_weights,
          .takes_gguf = [](const Metadata& metadata) { return type_of_gguf(metadata) == "bert"; },
          .finish_folder = finish_folder,
          .check_tokenizer = check_separator};
}

Family roberta_family() {
  return {.model_types = {"roberta"},
          .classes = {"RobertaModel", "RobertaForSequenceClassification", "RobertaForMaskedLM",
                      "RobertaForTokenClassification", "RobertaForQuestionAnswering", "RobertaForMultipleChoice",
                      "RobertaForCausalLM"},
          .architecture = "bert",
          .tokenizer_class = "RobertaTokenizer",
          .defaults = R"({"vocab_size": 50265, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
              "intermediate_size": 3072, "hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2,
              "layer_norm_eps": 1e-12, "position_embedding_type": "absolute", "tie_word_embeddings": true,
              "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2})",
          .generates = false,
          .body = "roberta.",
          .embedding = kEmbedding,
          .keys = roberta_keys,
          .weights = roberta_weights,
          .takes_gguf = [](const Metadata& metadata) { return type_of_gguf(metadata) == "roberta"; },
          .finish_folder = finish_folder,
          .check_tokenizer = check_padding};
}

Family xlm_roberta_family() {
  Family family = roberta_family();
  family.model_types = {"xlm-roberta"};
  family.classes = {"XLMRobertaModel",
                    "XLMRobertaForSequenceClassification",
                    "XLMRobertaForMaskedLM",
                    "XLMRobertaForTokenClassification",
                    "XLMRobertaForQuestionAnswering",
                    "XLMRobertaForMultipleChoice",
                    "XLMRobertaForCausalLM"};
  family.tokenizer_class = "XLMRobertaTokenizer";
  family.defaults = R"({"vocab_size": 30522, "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
      "intermediate_size": 3072, "hidden_act": "gelu", "max_position_embeddings": 512, "type_vocab_size": 2,
      "layer_norm_eps": 1e-12, "position_embedding_type": "absolute", "tie_word_embeddings": true,
      "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2})";
  family.takes_gguf = [](const Metadata& metadata) { return type_of_gguf(metadata) == "xlm-roberta"; };
  return family;
}

Family camembert_family() {
  Family family = xlm_roberta_family();
  family.model_types = {"camembert"};
  family.classes = {"CamembertModel",
                    "CamembertForSequenceClassification",
                    "CamembertForMaskedLM",
                    "CamembertForTokenClassification",
                    "CamembertForQuestionAnswering",
                    "CamembertForMultipleChoice",
                    "CamembertForCausalLM"};
  family.tokenizer_class = "CamembertTokenizer";
  family.takes_gguf = [](const Metadata& metadata) { return type_of_gguf(metadata) == "camembert"; };
  return family;
}

Family distilbert_family() {
  return {
      .model_types = {"distilbert"},
      .classes = {"DistilBertModel", "DistilBertForSequenceClassification", "DistilBertForMaskedLM",
                  "DistilBertForTokenClassification", "DistilBertForQuestionAnswering", "DistilBertForMultipleChoice"},
      .architecture = "bert",
      .tokenizer_class = "DistilBertTokenizer",
      .defaults = R"({"vocab_size": 30522, "dim": 768, "n_layers": 6, "n_heads": 12, "hidden_dim": 3072,
              "activation": "gelu", "max_position_embeddings": 512, "tie_word_embeddings": true})",
      .aliases = {{"hidden_size", "dim"}, {"num_attention_heads", "n_heads"}, {"num_hidden_layers", "n_layers"}},
      .generates = false,
      .body = "distilbert.",
      .embedding = kEmbedding,
      .keys = distilbert_keys,
      .weights = distilbert_weights,
      .takes_gguf = [](const Metadata& metadata) { return type_of_gguf(metadata) == "distilbert"; },
      .finish_folder = finish_folder};
}

}  // namespace

std::vector<Family> families() {
  return {bert_family(), roberta_family(), xlm_roberta_family(), camembert_family(), distilbert_family()};
}

}  // namespace ferry::models::bert
