// Refuses the changes to a GGUF's keys after which llama.cpp would not load the model, or would silently run it with
// defaults. Only the changed keys are judged, so a file that has a fault already can be edited, and repaired. In a GGUF
// that llama.cpp could not run anyway, only the keys that record how the tensors are arranged are judged.
#include "targets/gguf/editor.h"

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "base/names.h"
#include "formats/gguf/edit.h"
#include "formats/gguf/gguf.h"
#include "models/gguf/llama_quantize.h"
#include "models/gguf_keys.h"
#include "models/model.h"
#include "models/reranker.h"
#include "tensor/value.h"
#include "tokenizers/chat_templates.h"
#include "tokenizers/token_flags.h"

namespace ferry::gguf {
namespace {

using KeyChange = EditReport::Change;

constexpr std::string_view kVocabularyPrefix = "tokenizer.ggml.";
constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";

// The names that llama.cpp takes at build 9222. In these lists, each name has a space before and after it.
constexpr std::string_view kTokenizerKinds = " bert gemma4 gpt2 llama no_vocab none plamo2 rwkv t5 ";
constexpr std::string_view kRopeScalings = " linear longrope none yarn ";
constexpr std::string_view kPreTokenizerNames =
    " a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx deepseek-coder "
    "deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3 "
    "gemma4 gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 jina-de "
    "jina-es jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo lfm2 llada-moe "
    "llama-bpe llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt olmo phi-2 pixtral "
    "poro-chat qwen2 qwen35 refact roberta-bpe sarvam-moe seed-coder smaug-bpe smollm solar-open stablelm2 starcoder "
    "superbpe tekken tiny_aya trillion viking youtu ";

// Globs for the hyperparameters that follow from the tensors' shapes, without the architecture's prefix.
constexpr std::string_view kShapeParameters[] = {"*block_count",
                                                 "*embedding_length*",
                                                 "*feed_forward_length",
                                                 "*attention.head_count*",
                                                 "attention.key_length*",
                                                 "attention.value_length*",
                                                 "attention.*_lora_rank",
                                                 "expert_count",
                                                 "expert_shared_count",
                                                 "rope.dimension_count",
                                                 "ssm.*_size",
                                                 "ssm.conv_kernel",
                                                 "ssm.group_count",
                                                 "ssm.time_step_rank"};

// The endings of tensorferry's own keys that record how it rearranged a model's tensors.
constexpr std::string_view kLayoutRecords[] = {
    ".tensorferry.dense_as_head",   ".tensorferry.encoder_block_count", ".tensorferry.odd_values",
    ".tensorferry.rope_interleave", ".tensorferry.scaled_output",       ".tensorferry.skipped_positions",
    ".tensorferry.false_token_id",  ".tensorferry.true_token_id",       gguf_keys::kTypeLayer};

std::string text_under(const Metadata& metadata, std::string_view key) {
  const Value* value = metadata.find(key);
  return value != nullptr ? as_text(*value) : "";
}

// Returns the number of items of an array, or nothing if the key holds none.
std::optional<uint64_t> length_under(const Metadata& metadata, std::string_view key) {
  const Value* value = metadata.find(key);
  if (value == nullptr) return std::nullopt;
  return std::visit(
      []<class T>(const T& list) -> std::optional<uint64_t> {
        if constexpr (kIsVector<T>) return list.size();
        return std::nullopt;
      },
      value->variant());
}

bool is_layout_record(std::string_view key) {
  return std::ranges::any_of(kLayoutRecords, [&](std::string_view ending) { return key.ends_with(ending); });
}

// Whether the file has what llama.cpp needs of every model. A vocabulary alone has no tensors, and the first file of a
// split model may have any.
bool is_loadable_model(const Metadata& metadata, const TensorList& tensors) {
  const std::string prefix = text_under(metadata, gguf_keys::kArchitecture) + '.';
  const auto has = [&](const char* name) { return metadata.contains(prefix + name); };
  const bool has_keys = has("block_count") && has("context_length") && has("embedding_length") &&
                        (has("attention.layer_norm_rms_epsilon") || has("attention.layer_norm_epsilon")) &&
                        metadata.contains(tokenizers::kModelKey);
  const auto is_in_layer = [](const Tensor& tensor) { return tensor.name().find("blk.") != std::string::npos; };
  const bool has_weights = tensors.find(models::kGgufEmbedding) != nullptr && std::ranges::any_of(tensors, is_in_layer);
  return has_keys && (has_weights || tensors.empty() || as_count(metadata.find(kSplitCountKey)).value_or(0) > 1);
}

// Whether the file is a model, a tower, an adapter or an importance matrix of llama.cpp's.
bool is_runnable(const Metadata& metadata, const TensorList& tensors) {
  return is_loadable_model(metadata, tensors) || llama_quantize::is_mmproj(metadata) ||
         metadata.contains("adapter.type") || metadata.contains("imatrix.chunk_count");
}

// Returns the value that llama.cpp gives a hyperparameter whose key is absent, if that is the same for every
// architecture. `name` lacks the architecture's prefix.
std::optional<uint64_t> default_of(const Metadata& metadata, const std::string& prefix, std::string_view name) {
  if (name == "rope.freq_base") return 10'000;
  if (name == "vocab_size") return length_under(metadata, kTokensKey);
  const auto count = [&](const char* other) { return as_count(metadata.find(prefix + other)); };
  const uint64_t heads = count("attention.head_count").value_or(0);
  if (heads == 0) return std::nullopt;
  const uint64_t head_size = count("embedding_length").value_or(0) / heads;
  if (name == "attention.head_count_kv") return heads;
  if (name == "attention.key_length" || name == "attention.value_length") return head_size;
  if (name == "rope.dimension_count") return count("attention.key_length").value_or(head_size);
  return std::nullopt;
}

// Whether a kind of tokenizer declares a model that takes token ids and no text.
bool is_no_vocabulary(std::string_view kind) { return std::ranges::count(tokenizers::kNoVocabulary, kind) != 0; }

// Whether a tokenizer of this kind needs a key that has this value. `name` lacks kVocabularyPrefix. The flags and the
// other tokens' ids are settings, which the user may leave to llama.cpp.
bool tokenizer_needs(std::string_view kind, std::string_view name, const Value& value) {
  if (is_no_vocabulary(kind)) return name == "token_type_count";
  if (name == "pre") return kind == "gpt2" && as_text(value) != "default";
  if (name == "merges") return kind != "llama";
  if (name == "scores") return kind != "gpt2";
  if (name == "bos_token_id") return kind != "llama" || as_count(&value) != 1U;
  if (name == "eos_token_id") return kind != "llama" || as_count(&value) != 2U;
  return name == "model" || name == "tokens" || name.starts_with("token_type") || name == "precompiled_charsmap";
}

// Returns the names of the tensors that do not fit the keys, or nothing if the model is not of a known family.
std::optional<std::vector<std::string>> misfits_of(const Metadata& metadata, const TensorList& tensors,
                                                   const Limits& limits) try {
  Archive file{.tensors = tensors, .metadata = metadata};
  file.metadata.set(std::string(tokenizers::kModelKey), "none");
  std::vector<Tensor> unmatched;
  const WarningHandler quiet;
  models::read_gguf(file, {"", limits, quiet, true, &unmatched});
  std::vector<std::string> names(unmatched.size());
  std::ranges::transform(unmatched, names.begin(), &Tensor::name);
  return names;
} catch (const Error&) {
  return std::nullopt;
} catch (const std::out_of_range&) {
  return std::nullopt;
}

class KeyChecker {
 public:
  explicit KeyChecker(const KeyChanges& keys)
      : keys_(keys),
        prefix_(text_under(keys.after, gguf_keys::kArchitecture) + '.'),
        is_runnable_(is_runnable(keys.before, keys.tensors) || is_runnable(keys.after, keys.tensors)) {}

  void run() const {
    for (const KeyChange& change : keys_.changes) check_records(change);
    if (!is_runnable_) return;
    check_architecture();
    check_removals();
    for (const KeyChange& change : keys_.changes) {
      if (change.after && has_right_type(change)) check_value(change);
    }
    check_vocabulary();
    check_vocabulary_size();
    check_model_name();
    if (keys_.must_fit) check_shapes();
  }

 private:
  bool has_changed(std::string_view key) const { return std::ranges::count(keys_.changes, key, &KeyChange::key) != 0; }

  void check_architecture() const {
    if (!keys_.before.contains(gguf_keys::kArchitecture) || !has_changed(gguf_keys::kArchitecture)) return;
    const std::string old_prefix = text_under(keys_.before, gguf_keys::kArchitecture) + '.';
    if (!keys_.after.contains(gguf_keys::kArchitecture)) {
      inexact(keys_.options, "no runtime loads a GGUF without {}; --metadata keeps a key that a glob matches",
              gguf_keys::kArchitecture);
    } else if (!is_runnable(keys_.after, keys_.tensors)) {
      inexact(keys_.options, "the model would not load: its hyperparameters' keys start with {}, and not with {}",
              quote(old_prefix), quote(prefix_));
    }
  }

  // `has_known_keys` says that the model is of a known family, which reads no keys but those that have a known type.
  bool needs_hyperparameter(const std::string& key, const Value& value, bool has_known_keys) const {
    const std::string_view name = std::string_view(key).substr(prefix_.size());
    if (name.starts_with("rope.scal") || name == "tensor_data_layout") return false;
    if (const std::optional<uint64_t> fallback = default_of(keys_.after, prefix_, name))
      return parse_number<double>(as_text(value)) != static_cast<double>(*fallback);
    if (gguf_keys::type_of(key, "")) return true;
    // An unknown key that is no string is probably a hyperparameter of a newer llama.cpp.
    return !has_known_keys && (value.get_if<std::string>() == nullptr || key.ends_with("type"));
  }

  bool is_needed(const std::string& key, const Value& value, bool has_known_keys) const {
    if (key == fmt::format("{}.{}", tokenizers::kTemplateKey, models::kRerankTemplate)) return true;
    if (key == "general.type") return as_text(value) != "model";
    if (key.starts_with(prefix_)) return needs_hyperparameter(key, value, has_known_keys);
    if (key.starts_with(kVocabularyPrefix)) {
      return tokenizer_needs(text_under(keys_.after, tokenizers::kModelKey),
                             std::string_view(key).substr(kVocabularyPrefix.size()), value);
    }
    return key == "adapter.type" ||
           ((key.starts_with("adapter.") || key.starts_with("imatrix.")) && gguf_keys::type_of(key, ""));
  }

  void check_removals() const {
    if (std::ranges::all_of(keys_.changes, [](const KeyChange& change) { return change.after.has_value(); })) return;
    const bool has_known_keys = misfits_of(keys_.before, keys_.tensors, keys_.options.limits).has_value();
    std::vector<std::string> needed;
    for (const KeyChange& change : keys_.changes) {
      if (!change.after && is_needed(change.key, *change.before, has_known_keys)) needed.push_back(change.key);
    }
    if (!needed.empty())
      inexact(keys_.options, "the model may not load, or may compute something else, without {}", quote_some(needed));
  }

  void check_records(const KeyChange& change) const {
    if (change.before && is_layout_record(change.key))
      inexact(keys_.options, "the key {} records how the tensors were made, so they would be misread",
              quote(change.key));
    if (!change.key.starts_with(kShapeKeyPrefix)) return;
    const Tensor* tensor = keys_.tensors.find(change.key.substr(kShapeKeyPrefix.size()));
    if (tensor != nullptr && (!change.after || !recorded_shape(keys_.after, *tensor))) {
      inexact(keys_.options, "the key {} would no longer give a shape to the {} of its tensor", quote(change.key),
              count_of(tensor->size(), "value"));
    }
  }

  bool has_right_type(const KeyChange& change) const {
    const std::string& key = change.key;
    const std::string type = change.after->type_name();
    if (change.before && change.before->type_name() == type) return true;
    if (type == "array[]") {
      inexact(keys_.options, "the model would not load: llama.cpp reads no array of arrays, as {} is", quote(key));
      return false;
    }
    const std::optional<std::string> wanted = gguf_keys::type_of(key, type.ends_with("[]") ? "[" : "");
    const bool is_foreign =
        !key.starts_with(prefix_) && gguf_keys::is_hyperparameter(std::string_view(key).substr(key.find('.') + 1));
    const bool is_unread = (gguf_keys::is_description(key) && key != gguf_keys::kName) || key == kAlignmentKey ||
                           key == "general.quantization_version" || key.starts_with("general.sampling.") ||
                           key.starts_with("quantize.");
    if (!wanted || *wanted == type || (type == "u32[]" && *wanted == "i32[]") || is_foreign || is_unread) return true;
    inexact(keys_.options, "llama.cpp reads the key {} as {}, and refuses it as {}; leave out the type", quote(key),
            *wanted, type);
    return false;
  }

  void check_name(const KeyChange& change, std::string_view names) const {
    const std::string name = as_text(*change.after);
    if (name.find(' ') == std::string::npos && names.find(' ' + name + ' ') != std::string_view::npos) return;
    NearestName nearest(name);
    for (size_t start = 1, end = 0; start < names.size(); start = end + 1) {
      end = names.find(' ', start);
      nearest.consider(names.substr(start, end - start));
    }
    inexact(keys_.options, "llama.cpp build 9222 loads no model whose {} is {}{}", printable(change.key), quote(name),
            nearest.hint());
  }

  void check_value(const KeyChange& change) const {
    const std::string& key = change.key;
    if (key.starts_with(kVocabularyPrefix) && (key.ends_with("_token_id") || key.ends_with("_token_ids")))
      check_token_ids(key);
    const std::string kind = text_under(keys_.after, tokenizers::kModelKey);
    if (key == tokenizers::kModelKey) check_name(change, kTokenizerKinds);
    if (key == tokenizers::kPreTokenizerKey && kind == "gpt2") check_name(change, kPreTokenizerNames);
    if (key == prefix_ + "rope.scaling.type") check_name(change, kRopeScalings);
    if (key == prefix_ + "expert_used_count") {
      const uint64_t experts = as_count(keys_.after.find(prefix_ + "expert_count")).value_or(0);
      const uint64_t used = as_count(&*change.after).value_or(0);
      if (used > experts || (used == 0 && experts != 0))
        inexact(keys_.options, "the model would not load: it cannot use {} of {}", used, count_of(experts, "expert"));
    }
  }

  void check_token_ids(const std::string& key) const try {
    const std::optional<uint64_t> size = length_under(keys_.after, kTokensKey);
    const std::vector<int64_t> ids = length_under(keys_.after, key) ? keys_.after.require<std::vector<int64_t>>(key)
                                                                    : std::vector{keys_.after.require<int64_t>(key)};
    for (const int64_t id : ids) {
      if (size && static_cast<uint64_t>(id) >= *size)
        inexact(keys_.options, "{} would be {}, but the vocabulary has {}", printable(key), id,
                count_of(*size, "token"));
    }
  } catch (const FormatError&) {
    return;  // The key holds no integers, so it is not one of llama.cpp's.
  }

  void check_vocabulary() const {
    const std::optional<uint64_t> size = length_under(keys_.after, kTokensKey);
    if (!size) return;
    for (const std::string_view key : {"tokenizer.ggml.scores", "tokenizer.ggml.token_type"}) {
      const uint64_t length = length_under(keys_.after, key).value_or(*size);
      if (length != *size && (has_changed(key) || has_changed(kTokensKey)))
        inexact(keys_.options, "{} would have {}, for {}", key, count_of(length, "item"), count_of(*size, "token"));
    }
    if (has_changed(tokenizers::kModelKey) && text_under(keys_.after, tokenizers::kModelKey) == "gpt2" &&
        !keys_.after.contains("tokenizer.ggml.merges"))
      inexact(keys_.options, "the model would not load: a gpt2 tokenizer needs tokenizer.ggml.merges");
    if (has_changed(kTokensKey)) check_tokens(*size);
  }

  // A model that has no vocabulary takes its number of tokens from a hyperparameter.
  void check_vocabulary_size() const {
    const std::string key = prefix_ + "vocab_size";
    const std::optional<uint64_t> rows = embedding_rows();
    if (!rows || !is_no_vocabulary(text_under(keys_.after, tokenizers::kModelKey))) return;
    if ((has_changed(key) || has_changed(tokenizers::kModelKey)) && as_count(keys_.after.find(key)) != rows)
      inexact(keys_.options, "the model would not load: with no vocabulary, it needs {}={}", printable(key), *rows);
  }

  // Returns nothing if the keys need not fit the embedding.
  std::optional<uint64_t> embedding_rows() const {
    const Tensor* embedding = keys_.must_fit ? keys_.tensors.find(models::kGgufEmbedding) : nullptr;
    if (embedding == nullptr || embedding->shape().size() != 2) return std::nullopt;
    return embedding->shape()[0];
  }

  void check_model_name() const {
    const bool was_phi3 = tokenizers::says_phi3(text_under(keys_.before, gguf_keys::kName));
    if (was_phi3 == tokenizers::says_phi3(text_under(keys_.after, gguf_keys::kName))) return;
    const Value* list = keys_.after.find(kTokensKey);
    const auto* tokens = list != nullptr ? list->get_if<std::vector<std::string>>() : nullptr;
    if (tokens == nullptr) return;
    // Under such a name, a model that lacks one of Phi-3's tokens does not load, so another name repairs it.
    const auto is_missing = [&](std::string_view token) { return std::ranges::count(*tokens, token) == 0; };
    if (was_phi3 && std::ranges::any_of(tokenizers::kPhi3Tokens, is_missing)) return;
    inexact(keys_.options, "llama.cpp tokenizes as Phi-3 does if {} has \"phi-3\" or \"phi3\" in it, so {}",
            gguf_keys::kName, was_phi3 ? "the new name needs that too" : "write \"Phi 3\" for another model");
  }

  void check_tokens(uint64_t size) const {
    if (const std::optional<uint64_t> rows = embedding_rows(); rows && *rows != size) {
      inexact(keys_.options, "the model would not load: it would have {}, and its embedding has {}",
              count_of(size, "token"), count_of(*rows, "row"));
    }
    const auto* tokens = keys_.after.at(kTokensKey).get_if<std::vector<std::string>>();
    if (tokens == nullptr) return;
    std::unordered_set<std::string_view> seen;
    const auto repeat = std::ranges::find_if(
        *tokens, [&](const std::string& token) { return !token.empty() && !seen.insert(token).second; });
    if (repeat != tokens->end())
      inexact(keys_.options, "llama.cpp aborts on a repeated token, as {} is", quote(*repeat));
  }

  // Whether the old keys count the layers that the tensors have, and give the embedding's width. An mmproj's are
  // taken on trust.
  bool was_whole() const {
    if (llama_quantize::is_mmproj(keys_.before)) return true;
    std::unordered_set<int> layers;
    for (const Tensor& tensor : keys_.tensors) layers.insert(llama_quantize::block_of(tensor.name()));
    layers.erase(-1);
    const Tensor* embedding = keys_.tensors.find(models::kGgufEmbedding);
    return as_count(llama_quantize::block_count(keys_.before)) == layers.size() && embedding != nullptr &&
           !embedding->shape().empty() &&
           as_count(keys_.before.find(prefix_ + "embedding_length")) == embedding->shape().back();
  }

  void check_shapes() const {
    std::vector<std::string> reshaping;
    bool has_hyperparameters = false;
    for (const KeyChange& change : keys_.changes) {
      if (!change.after || !change.key.starts_with(prefix_)) continue;
      has_hyperparameters = true;
      const auto matches = [&](std::string_view glob) { return glob_matches(glob, change.key.substr(prefix_.size())); };
      if (change.before && as_text(*change.before) != as_text(*change.after) &&
          std::ranges::any_of(kShapeParameters, matches))
        reshaping.push_back(change.key);
    }
    if (!has_hyperparameters) return;
    const auto old_misfits = misfits_of(keys_.before, keys_.tensors, keys_.options.limits);
    const auto misfits = misfits_of(keys_.after, keys_.tensors, keys_.options.limits);
    const bool fitted = old_misfits && old_misfits->empty();
    const bool fits = misfits && misfits->empty();
    if (fits && !fitted) return;  // The edit repairs the file.
    if (!reshaping.empty() && was_whole()) {
      inexact(keys_.options, "the model would not load or would be misread: its tensors are made for the present {}{}",
              quote_some(reshaping),
              has_changed(prefix_ + "block_count") ? "; `convert` removes layers with --prune-layers" : "");
    } else if (fitted && misfits && !fits) {
      inexact(keys_.options, "the model would not load: the new keys do not fit {}", quote_some(*misfits));
    }
  }

  const KeyChanges& keys_;
  std::string prefix_;  // The architecture after the changes, and a dot.
  bool is_runnable_;    // Before or after the changes.
};

}  // namespace

constexpr Editor kEditor{
    .check = [](const KeyChanges& keys) { KeyChecker(keys).run(); },
    .edit_header =
        [](const HeaderRequest& request, Metadata& after) {
          return edited_header(request.source, request.before, after, request.pads, request.options.limits);
        },
};

}  // namespace ferry::gguf
