// Converters differ in what they write for the same tokenizer, so the adapter's files are not compared with the base's
// keys. Instead, the base's tokenizer is written as a folder's files, and these are converted twice: as they are, and
// with the adapter's files in their place. What differs between the two results is what training changed.
#include "models/lora/gguf_tokenizer.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "models/gguf_keys.h"
#include "models/lora/base_model.h"
#include "models/lora/tokenizer.h"
#include "tokenizers/merges.h"
#include "tokenizers/pre_tokenizers.h"

namespace ferry::lora {
namespace {

constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";
constexpr std::string_view kScoresKey = "tokenizer.ggml.scores";
constexpr std::string_view kOllamaStopsKey = "tokenizer.ggml.eos_token_ids";
constexpr std::string_view kTemplateKey = "tokenizer.chat_template";  // The other templates' keys start with it too.

// The keys whose values depend on the converter. They are replaced only together with the tokens.
constexpr std::string_view kVocabularyKeys[] = {kTokensKey, kScoresKey, "tokenizer.ggml.token_type",
                                                tokenizers::kPreTokenizerKey, "tokenizer.tensorferry.pipeline"};
// A stop may stand under any of these keys, so they are replaced together.
constexpr std::string_view kStopKeys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                          "tokenizer.ggml.eom_token_id"};

struct ConvertedTokenizer {
  tokenizers::Tokenizer tokenizer;
  Metadata keys;
};

class TokenizerConverter {
 public:
  TokenizerConverter(const models::Model& model, const Metadata& base, const Limits& limits)
      : model_(model), base_(base), limits_(limits) {}

  // Returns the base's tokenizer and configs as a folder's files. The pre-tokenizer always stays the base's, so any
  // other can stand in for one whose pattern is unknown.
  std::vector<Attachment> base_files() const {
    models::Model model = model_;
    if (has_unknown_pattern()) model.tokenizer->pre_tokenizer = "gpt-2";
    return models::write_folder(model).attachments;
  }

  // `has_base_json` tells whether the tokenizer.json among the files is that of `base_files`.
  ConvertedTokenizer convert(std::span<const Attachment> files, const Json& config, uint64_t rows, bool has_base_json,
                             const Leniency& leniency) const {
    ConvertedTokenizer result;
    result.tokenizer = tokenizers::read_folder(
        {files, Config(config, std::string(kConfigFile)), static_cast<uint32_t>(rows), model_.family->tokenizer_class,
         model_.tokenizer->pre_tokenizer, limits_, leniency.on_warning, leniency.allow_inexact});
    if (has_base_json && has_unknown_pattern()) result.tokenizer.pipeline = model_.tokenizer->pipeline;
    if (model_.generates) tokenizers::omit_eos_from_chat_prompts(result.tokenizer);
    // llama.cpp takes some of the tokens' flags from the model's name.
    if (const Value* name = base_.find(gguf_keys::kName)) result.keys.set(std::string(gguf_keys::kName), *name);
    tokenizers::write_gguf(result.tokenizer, result.keys, leniency);
    return result;
  }

 private:
  bool has_unknown_pattern() const {
    return !model_.tokenizer->has_pieces() &&
           tokenizers::find_pre_tokenizer(model_.tokenizer->pre_tokenizer) == nullptr;
  }

  const models::Model& model_;
  const Metadata& base_;
  const Limits& limits_;
};

class KeyUpdate {
 public:
  KeyUpdate(const ConvertedTokenizer& before, const ConvertedTokenizer& after, Config settings)
      : before_(before), after_(after), settings_(std::move(settings)) {}

  void apply(Metadata& metadata) const {
    for (const auto& [key, value] : after_.keys) {
      if (follows(key)) metadata.set(key, value);
    }
    std::vector<std::string> outdated;
    for (const auto& [key, value] : metadata) {
      if (!after_.keys.contains(key) && follows(key)) outdated.push_back(key);
    }
    for (const std::string& key : outdated) metadata.erase(key);
    if (has_other_stops_ && metadata.contains(kOllamaStopsKey)) metadata.set(std::string(kOllamaStopsKey), all_stops());
  }

 private:
  bool differs(std::string_view key) const {
    const Value* one = before_.keys.find(key);
    const Value* other = after_.keys.find(key);
    return one != nullptr && other != nullptr ? *one != *other : one != other;
  }

  // Whether the key takes its new value, or is erased if it has none.
  bool follows(std::string_view key) const {
    if (key == kScoresKey && !has_other_tokens_)
      return differs(key) && !tokenizers::merge_alike(before_.tokenizer, after_.tokenizer);
    if (std::ranges::count(kVocabularyKeys, key) != 0) return has_other_tokens_;
    if (std::ranges::count(kStopKeys, key) != 0) return has_other_stops_;
    if (key.starts_with(kTemplateKey)) return !after_.tokenizer.templates.empty() && differs(key);
    if (key.ends_with(".add_bos_token") || key.ends_with(".add_eos_token")) return differs(key) && is_stated(key);
    return differs(key) && (after_.keys.contains(key) || has_other_tokens_);
  }

  // A GGUF may add a BOS or an EOS that its tokenizer.json never asked for, as DeepSeek's do. So such a flag is turned
  // off only if tokenizer_config.json says so.
  bool is_stated(std::string_view flag) const {
    return after_.keys.get<bool>(flag) == true || settings_.flag(flag.substr(flag.rfind('.') + 1)) == false;
  }

  std::vector<int32_t> all_stops() const {
    std::vector<int32_t> ids;
    if (const std::optional<uint32_t> id = after_.tokenizer.ids[tokenizers::kEos])
      ids.push_back(static_cast<int32_t>(*id));
    for (const uint32_t id : after_.tokenizer.other_eos_ids) ids.push_back(static_cast<int32_t>(id));
    return ids;
  }

  const ConvertedTokenizer& before_;
  const ConvertedTokenizer& after_;
  Config settings_;  // The adapter's tokenizer_config.json.
  bool has_other_tokens_ = differs(kTokensKey);
  bool has_other_stops_ = std::ranges::any_of(kStopKeys, [this](std::string_view key) { return differs(key); });
};

std::optional<models::Model> read_with_tokenizer(const Archive& base, const MergeOptions& options) try {
  models::Model model = read_leniently(base, options.limits);
  return model.tokenizer ? std::optional(std::move(model)) : std::nullopt;
} catch (const UnsupportedError&) {
  fail<UnsupportedError>(
      "tensorferry cannot read the GGUF's tokenizer, so it cannot follow the adapter's; if training did not change "
      "the tokenizer, remove its files and {} from the adapter's folder",
      kGenerationFile);
}

}  // namespace

void follow_tokenizer(const Archive& base, const Archive& adapter, uint64_t rows, const MergeOptions& options,
                      Metadata& metadata) {
  const std::optional<models::Model> model = read_with_tokenizer(base, options);
  if (!model) return;
  const uint64_t old_rows = model->embedding().shape()[0];
  const TokenizerConverter converter(*model, base.metadata, options.limits);
  const std::vector<Attachment> old_files = converter.base_files();
  if (rows > old_rows) check_has_tokens(old_files, adapter.attachments, rows, options);
  Json config = Config::read(old_files, kConfigFile, options.limits).json();
  // The base's stops stay if the adapter has a generation config that lists none.
  const Config generation = Config::read(old_files, kGenerationFile, options.limits);
  if (const Json* stops = generation.find("eos_token_id")) config.set("eos_token_id", *stops);

  std::set<std::string> faults;
  const Leniency noting{true, [&](std::string_view message) { faults.emplace(message); }};
  const ConvertedTokenizer before = converter.convert(old_files, config, old_rows, true, noting);
  const size_t old_faults = faults.size();

  const std::vector<Attachment> files =
      merge_tokenizers({old_files, adapter.attachments, rows, false}, config, options);
  const bool has_base_json = !tokenizers::has_tokenizer(adapter.attachments);
  const ConvertedTokenizer after = converter.convert(files, config, rows, has_base_json, noting);
  // A fault that the base has already is no reason to refuse the merge. To report any other, convert again strictly.
  if (faults.size() != old_faults) converter.convert(files, config, rows, has_base_json, Leniency::of(options));
  KeyUpdate(before, after, Config::read(adapter.attachments, tokenizers::kSettingsFile, options.limits))
      .apply(metadata);
}

}  // namespace ferry::lora
