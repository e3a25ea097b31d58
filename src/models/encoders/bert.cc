// BERT, and the models that llama.cpp runs in its architecture: RoBERTa, XLM-RoBERTa, CamemBERT and DistilBERT. They
// have learned positions, and a LayerNorm after each residual sum.
//
// RoBERTa differs from BERT in where its positions start, and in the names of its classifier. DistilBERT has other
// names throughout, and no token types. A BERT classifier that may be given pairs of texts gets an extra layer, which
// bert_type_layer.h describes.
#include <algorithm>

#include "base/names.h"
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

// Whether sentence-transformers has saved the model as a cross-encoder, whose input is always a pair of texts.
bool is_cross_encoder(const Keys& keys) {
  return keys.config().has("sbert_ce_default_activation_function") || keys.config().has("sentence_transformers") ||
         text_of(keys.folder_file(kSentenceModelFile).find("model_type")) == "crossencoder";
}

// Whether the labels show a task on single texts: they are sentiments or stars, or a text may have several of them.
// Nothing else in a folder tells such a task from reranking, entailment or paraphrase, whose labels may be anything.
bool has_labels_of_single_texts(const Hyperparameters& config) {
  constexpr std::string_view kSentiments[] = {"*positive", "*negative", "neutral", "pos",
                                              "neg",       "neu",       "? star",  "? stars"};
  const auto is_sentiment = [&](const Json& label) {
    const std::string name = lower_case(label.text);
    return std::ranges::any_of(kSentiments, [&](std::string_view glob) { return glob_matches(glob, name); });
  };
  if (label_count(config) == 1) return false;
  const Json* labels = config.find("id2label");
  return config.text("problem_type") == "multi_label_classification" ||
         (labels != nullptr && std::ranges::all_of(labels->items, is_sentiment));
}

bool needs_token_types(const Keys& keys) {
  const TypeLayerChoice& choice = keys.model().type_layer;
  if (!is_classifier(keys.config())) return false;
  if (choice.separator) return true;
  if (choice.single_texts == true || !has_pair_types(keys)) return false;
  if (choice.single_texts == false || is_cross_encoder(keys) || !has_labels_of_single_texts(keys.config())) return true;
  warn(keys.context().on_warning,
       "by its labels, the classifier takes single texts; if it takes pairs, give --metadata {}=false",
       kSingleTextsKey);
  return false;
}

// Returns the id of the token that ends each text. The tokenizer's faults are reported when it is read for the output.
std::optional<uint64_t> separator_id(const Keys& keys) try {
  const Hyperparameters& config = keys.config();
  if (const std::optional<uint32_t> given = keys.model().type_layer.separator) return given;
  if (!tokenizers::has_tokenizer(keys.folder_files())) return std::nullopt;
  const WarningHandler quiet;
  const auto size = static_cast<uint32_t>(config.size("vocab_size"));
  const std::string_view usual_class = keys.model().family->tokenizer_class;
  return tokenizers::read_folder(
             {keys.folder_files(), config.all(), size, usual_class, "", keys.context().limits, quiet, true})
      .ids[tokenizers::kEos];
} catch (const Error&) {
  if (!keys.allow_inexact) throw;
  return std::nullopt;
}

bool has_room_for_type_layer(const Hyperparameters& config) {
  const uint64_t hidden_size = config.size("hidden_size");
  return fits_type_layer(hidden_size, hidden_size / config.size("num_attention_heads"),
                         config.size("intermediate_size"));
}

void add_type_layer_keys(Keys& keys) {
  constexpr uint64_t kInGooglesVocabularies = 102;
  Hyperparameters& config = keys.config();
  const std::optional<uint64_t> separator = separator_id(keys);
  const uint64_t id = std::min(separator.value_or(kInGooglesVocabularies), config.size("vocab_size") - 1);
  if (!separator) {
    inexact(
        keys,
        "the token types of a pair follow from its [SEP], whose id no tokenizer gives, so it is taken to be {}; copy "
        "the model's tokenizer into the folder, or for single texts give --metadata {}=true",
        id, kSingleTextsKey);
  }
  config.set_count(kSeparatorKey, id);
  keys.count(kSeparatorKey, kSeparatorKey);
  keys.set_count("block_count", config.layers() + 1);
  keys.set_count("embedding_length", 2 * config.size("hidden_size"));
  for (const std::string_view key : {"attention.head_count", "attention.head_count_kv"})
    keys.set_count(key, 2 * config.size("num_attention_heads"));
  warn(keys.context().on_warning,
       "llama.cpp has no token types, so the GGUF has an extra first layer that finds them, and twice the hidden size; "
       "for single texts, --metadata {}=true gives a smaller and faster file",
       kSingleTextsKey);
}

void token_types_to_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  config.set(kSeparatorKey, Json());
  if (needs_token_types(keys)) {
    const bool is_bert = keys.model().family->model_type() == "bert";
    if (is_bert && has_room_for_type_layer(config)) {
      add_type_layer_keys(keys);
    } else {
      inexact(keys,
              "llama.cpp gives every token the type 0, so a pair of texts scores wrongly, and {} cannot get the extra "
              "layer that finds the types; for single texts, give --metadata {}=true",
              is_bert ? "so small a model" : "a RoBERTa", kSingleTextsKey);
    }
  }
  const uint64_t rows = config.size("type_vocab_size") + (config.has(kSeparatorKey) ? 1 : 0);
  keys.model().keys.set(kTypeCountKey, static_cast<uint32_t>(rows));
}

void token_types_from_gguf(Keys& keys) {
  Hyperparameters& config = keys.config();
  // The tensor decides. ggml does not count the axis of a single row.
  const Tensor* types = keys.find_tensor(kGgufTypes);
  const uint64_t rows = types == nullptr ? 2 : types->shape().size() == 2 ? types->shape()[0] : 1;
  if (keys.find(kSeparatorKey) == nullptr) return config.set_count("type_vocab_size", rows);

  const auto require = [&](bool fits) {
    if (!fits) {
      fail<FormatError>("{}: metadata key {} does not fit the model", printable(keys.context().where),
                        quote(keys.full_name(kSeparatorKey)));
    }
  };
  require(keys.count(kSeparatorKey, kSeparatorKey) < config.size("vocab_size") && rows > 2 && config.layers() > 1 &&
          config.size("num_attention_heads") % 2 == 0 && !config.has(kSkippedKey));
  config.set_count("type_vocab_size", rows - 1);
  config.set_count("num_hidden_layers", config.layers() - 1);
  for (const std::string_view key : {"hidden_size", "num_attention_heads"}) config.set_count(key, config.size(key) / 2);
  require(has_room_for_type_layer(config));
  // Without this mark, the folder would not get the layer again.
  if (has_labels_of_single_texts(config)) config.set("sentence_transformers", json_object());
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

// Whether a text that names no special token may have this one. Byte-level BPE has no use for an unknown token, and
// WordPiece splits the brackets of "[unused0]" off.
bool is_in_plain_texts(const tokenizers::Tokenizer& tokenizer, uint64_t id) {
  if (tokenizer.ids[tokenizers::kUnk] == id) return tokenizer.kind != tokenizers::Kind::kByteLevel;
  const tokenizers::Token& token = tokenizer.tokens.at(id);
  const bool is_ordinary = token.type == tokenizers::TokenType::kNormal || token.type == tokenizers::TokenType::kByte;
  return is_ordinary && !token.text.starts_with("[unused");
}

// transformers does not count a token with the config's pad_token_id, wherever it stands.
void check_padding(const Model& model, const Context& context) {
  const uint64_t id = model.config.count("pad_token_id");
  const tokenizers::Tokenizer& tokenizer = *model.tokenizer;
  const bool is_in_every_text = (tokenizer.add_bos_token && tokenizer.ids[tokenizers::kBos] == id) ||
                                (tokenizer.add_eos_token && tokenizer.ids[tokenizers::kEos] == id);
  if (!is_in_every_text && !is_in_plain_texts(tokenizer, id)) return;
  inexact(context,
          "the pad_token_id {} is {}, which is in {}, where transformers gives it no position but llama.cpp does", id,
          quote(tokenizer.tokens.at(id).text), is_in_every_text ? "every text" : "ordinary texts");
}

void distilbert_keys(Keys& keys) {
  shared_keys(keys, "hidden_dim", "activation");
  keys.size("max_position_embeddings", "context_length");
  keys.derived_value("attention.layer_norm_epsilon", 1e-12F);
  if (keys.to_gguf()) keys.model().keys.set(kTypeCountKey, uint32_t{1});  // llama.cpp needs the key even so.
  if (encoder_head(keys, kDistilBertHeads)) {
    inexact(keys, "DistilBERT's classifier has a ReLU, where llama.cpp applies tanh, so the scores differ{}",
            keys.to_gguf() ? "; --metadata bert.pooling_type=0 gives the encoder alone" : "");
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

bool has_type_layer(const Module& model) { return model.config().has(kSeparatorKey); }

// The transforms of each kind of weight. They are empty unless the model has a type layer, which doubles its width.
struct Widening {
  explicit Widening(const Module& model) {
    if (!has_type_layer(model)) return;
    using enum Added;
    norm = {doubled(kCopy, kNothing)};
    square = {doubled(kZeros, kZeros)};
    attention_output = {doubled(kCopy, kZeros)};
    input = {doubled(kNothing, kZeros)};
    output = {doubled(kCopy, kNothing)};
  }

  Transforms norm;
  Transforms square;  // For the queries, the keys, the values and the pooler.
  Transforms attention_output;
  Transforms input;   // For a layer that reads the hidden state, and whose result has another size.
  Transforms output;  // For a layer that takes another size, and adds to the hidden state.
};

void query_key_value(const Module& layer, const LayerNames& names, const Transforms& transforms) {
  const uint64_t size = layer.config().size("hidden_size");
  if (!layer.in_gguf("attn_qkv.weight")) {
    layer.linear(names.query, "attn_q", size, size, true, transforms);
    layer.linear(names.key, "attn_k", size, size, true, transforms);
    layer.linear(names.value, "attn_v", size, size, true, transforms);
    return;
  }
  for (const auto& [part, shape] : {Slot{"weight", {size, size}}, Slot{"bias", {size}}}) {
    std::vector<Slot> slots;
    for (const std::string_view name : {names.query, names.key, names.value})
      slots.push_back({fmt::format("{}.{}", name, part), shape});
    Transforms fused = transforms;
    fused.push_back(concatenate(0));
    layer.add_group(std::move(slots), {fmt::format("attn_qkv.{}", part)}, std::move(fused));
  }
}

void norm_and_layers(const Module& model, std::string_view folder, const LayerNames& names, uint64_t mlp_size) {
  const uint64_t hidden_size = model.config().size("hidden_size");
  const uint64_t first = has_type_layer(model) ? 1 : 0;
  const Widening wide(model);
  model.layer_norm("embeddings.LayerNorm", first == 0 ? "token_embd_norm" : "blk.0.layer_output_norm", hidden_size,
                   wide.norm);
  for (uint64_t index = 0; index < model.config().layers(); ++index) {
    const Module layer = model.child(fmt::format("{}{}.", folder, index), fmt::format("blk.{}.", first + index));
    query_key_value(layer, names, wide.square);
    layer.linear(names.output, "attn_output", hidden_size, hidden_size, true, wide.attention_output);
    layer.layer_norm(names.attention_norm, "attn_output_norm", hidden_size, wide.norm);
    layer.linear(names.up, "ffn_up", mlp_size, hidden_size, true, wide.input);
    layer.linear(names.down, "ffn_down", hidden_size, mlp_size, true, wide.output);
    layer.layer_norm(names.output_norm, "layer_output_norm", hidden_size, wide.norm);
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
                   {std::string(kTypes), {config.size("type_vocab_size"), hidden_size}}},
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
  norm_and_layers(model, "encoder.layer.", kBertLayer, config.size("intermediate_size"));
  model.child("pooler.").leave_out("");
  // `keys` has refused the settings that these tensors come with.
  if (config.text("position_embedding_type").starts_with("relative")) model.leave_out_all("distance_embedding.", "");
  if (config.flag("add_cross_attention")) model.leave_out_all("crossattention.", "");
}

// Adds a head that is a linear layer, tanh and the output. `dense` is the name of the first in `holder`.
void classifier(const Module& holder, std::string_view dense, std::string_view output) {
  const uint64_t hidden_size = holder.config().size("hidden_size");
  const Widening wide(holder);
  holder.linear(dense, "cls", hidden_size, hidden_size, true, wide.square);
  classifier_output(holder.root(), output, true, wide.input);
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
          .finish_folder = finish_folder};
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
