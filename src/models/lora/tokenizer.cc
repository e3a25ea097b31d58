#include "models/lora/tokenizer.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/fail.h"
#include "base/limits.h"
#include "base/names.h"
#include "tokenizers/tokenizer.h"

namespace ferry::lora {
namespace {

using Files = std::span<const Attachment>;

// Files of tokenizers and processors that tensorferry copies and never reads.
constexpr std::string_view kOtherFiles[] = {
    "vocab.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
};
constexpr std::string_view kRoles[] = {"bos_token", "eos_token", "pad_token"};

bool is_template(std::string_view name) {
  return name.starts_with("chat_template.") || name.starts_with(tokenizers::kTemplatesFolder);
}

// Whether the file belongs to sentence-transformers, whose modules each have a folder such as "1_Pooling".
bool is_module_file(std::string_view name) {
  return name == kModulesFile || name == "sentence_bert_config.json" || name == "config_sentence_transformers.json" ||
         glob_matches("[0-9]*_*/*", name);
}

bool is_taken_from_adapter(std::string_view name) {
  return is_module_file(name) || tokenizers::is_tokenizer_file(name) || name == kGenerationFile ||
         std::ranges::count(kOtherFiles, name) != 0;
}

std::vector<Attachment> merged_files(Files base, Files adapter, const Limits& limits) {
  const Config settings = Config::read(adapter, tokenizers::kSettingsFile, limits);
  const bool has_settings = has_attachment(adapter, tokenizers::kSettingsFile);
  const bool is_whole = tokenizers::has_tokenizer(adapter);
  const bool sets_template = settings.find("chat_template") != nullptr;
  const bool has_template = sets_template || std::ranges::any_of(adapter, is_template, &Attachment::name);
  std::vector<Attachment> files;
  std::ranges::copy_if(adapter, std::back_inserter(files),
                       [](const Attachment& file) { return is_taken_from_adapter(file.name); });
  std::unordered_set<std::string> taken;
  for (const Attachment& file : files) taken.insert(file.name);

  // A file of the base is outdated if it would override or contradict a file that the adapter brings.
  const auto is_outdated = [&](const std::string& name) {
    if (name.starts_with(tokenizers::kTemplatesFolder)) return has_template && is_whole;
    if (is_module_file(name)) return taken.contains(std::string(kModulesFile));
    if (is_template(name)) return sets_template || taken.contains("chat_template.jinja");
    if (name == tokenizers::kSpecialFile || name == tokenizers::kSettingsFile) return has_settings;
    return is_whole && tokenizers::is_tokenizer_file(name);
  };
  std::vector<Attachment> kept;
  std::ranges::copy_if(base, std::back_inserter(kept),
                       [&](const Attachment& file) { return !taken.contains(file.name) && !is_outdated(file.name); });
  kept.insert(kept.end(), files.begin(), files.end());
  return kept;
}

// Whether both sets of files give each id the same token. It is false if either cannot be read.
bool have_same_tokens(const TokenizerMerge& merge, const Json& config, const Limits& limits) try {
  check_token_count(limits, "the model", merge.vocabulary_size);
  const WarningHandler quiet;
  const auto tokens_of = [&](Files files) {
    // Naming a pre-tokenizer keeps the reader from refusing a pattern, which does not matter here.
    return tokenizers::read_folder({files, Config(config, std::string(kConfigFile)),
                                    static_cast<uint32_t>(merge.vocabulary_size), "", "tekken", limits, quiet, true})
        .tokens;
  };
  return std::ranges::equal(tokens_of(merge.base), tokens_of(merge.adapter), {}, &tokenizers::Token::text,
                            &tokenizers::Token::text);
} catch (const Error&) {
  return false;
}

// transformers saves a tokenizer without the files of Mistral's own library. The base's stay while their tokens do.
void keep_mistrals_files(const TokenizerMerge& merge, const Json& config, const Limits& limits,
                         std::vector<Attachment>& files) {
  const auto is_mistrals = [](const Attachment& file) { return tokenizers::is_mistral_file(file.name); };
  if (std::ranges::any_of(merge.base, is_mistrals) && std::ranges::none_of(files, is_mistrals) &&
      have_same_tokens(merge, config, limits))
    std::ranges::copy_if(merge.base, std::back_inserter(files), is_mistrals);
}

// Returns the text of each token in kRoles. As in transformers, special_tokens_map.json wins only if
// tokenizer_config.json has no added_tokens_decoder.
std::map<std::string_view, std::string> special_tokens(Files files, const Limits& limits) {
  const Config settings = Config::read(files, tokenizers::kSettingsFile, limits);
  const Config older = Config::read(files, tokenizers::kSpecialFile, limits);
  const bool older_wins = settings.find("added_tokens_decoder") == nullptr;
  std::map<std::string_view, std::string> texts;
  for (const std::string_view role : kRoles) {
    const Json* value = (older_wins ? older : settings).find(role);
    if (value == nullptr) value = (older_wins ? settings : older).find(role);
    if (std::string text = tokenizers::token_in(value); !text.empty()) texts[role] = std::move(text);
  }
  return texts;
}

// Looks up the ids of a few tokens in whichever files have a vocabulary.
class TokenIds {
 public:
  TokenIds(Files files, const std::map<std::string_view, std::string>& wanted, const Limits& limits) {
    for (const auto& [role, text] : wanted) ids_[text] = std::nullopt;
    if (const auto file = open_attachment(files, tokenizers::kJsonFile)) read_tokenizer(*file, limits);
    if (is_complete()) return;
    const Config decoder = Config::read(files, tokenizers::kSettingsFile, limits).part("added_tokens_decoder");
    for (const Json& entry : decoder.json().items) {
      if (const Json* text = entry.find("content")) note(text->text, parse_number<uint64_t>(entry.key));
    }
    for (const std::string_view name : {tokenizers::kAddedFile, tokenizers::kVocabularyFile}) {
      const auto file = is_complete() ? nullptr : open_attachment(files, name);
      if (!file) continue;
      parse_json_members(text_file_as_utf8(read_whole(*file, limits)), file->name(), limits,
                         [&](const Json& entry) { note(entry.key, entry.as_unsigned()); });
    }
  }

  std::optional<uint64_t> of(const std::string& text) const { return ids_.at(text); }
  // Returns the highest id in the lists of added tokens and in vocab.json. It is valid only if `wanted` was empty,
  // since otherwise the constructor may stop early.
  uint64_t highest() const { return highest_; }

 private:
  bool is_complete() const {
    return !ids_.empty() && std::ranges::all_of(ids_, [](const auto& entry) { return entry.second.has_value(); });
  }

  // Records a token's id, unless an earlier file has given one.
  void note(const std::string& text, std::optional<uint64_t> id) {
    highest_ = std::max(highest_, id.value_or(0));
    if (const auto found = ids_.find(text); found != ids_.end() && !found->second) found->second = id;
  }

  // In tokenizer.json, the vocabulary is an object that maps texts to ids, or for Unigram a list of [text, score].
  void read_tokenizer(const Source& file, const Limits& limits) {
    std::map<std::string, uint64_t> in_vocabulary;
    uint64_t count = 0;
    const auto take = [&](std::span<const Json> around, Json& value) {
      if (around.size() != 3 || around[1].key != "model") return false;
      if (around[2].key != "vocab") return true;
      const std::string& text = value.items.empty() ? value.key : value.items[0].text;
      if (ids_.contains(text)) in_vocabulary[text] = value.as_unsigned().value_or(count);
      ++count;
      return true;
    };
    const Json root = parse_json(text_file_as_utf8(read_whole(file, limits)), file.name(), limits, take);
    if (const Json* added = root.find("added_tokens")) {
      for (const Json& token : added->items) {
        const Json* text = token.find("content");
        const Json* id = token.find("id");
        if (text != nullptr && id != nullptr) note(text->text, id->as_unsigned());
      }
    }
    for (const auto& [text, id] : in_vocabulary) note(text, id);
  }

  std::map<std::string, std::optional<uint64_t>> ids_;
  uint64_t highest_ = 0;
};

// Finds a key in the config or in its text_config. A null value counts as absent.
const Json* find_in_config(const Json& config, std::string_view key) {
  for (const Json* part : {&config, config.find("text_config")}) {
    const Json* value = part != nullptr ? part->find(key) : nullptr;
    if (value != nullptr && value->kind != Json::Kind::kNull) return value;
  }
  return nullptr;
}

// Returns `ids`, which is null, one id or a list, with `id` put first. Returns nothing if `ids` already contains `id`.
std::optional<Json> with_stop(const Json* ids, const Json& id) {
  if (ids == nullptr) return id;
  std::vector<Json> all = ids->kind == Json::Kind::kArray ? ids->items : std::vector{*ids};
  if (std::ranges::count(all, id.text, &Json::text) != 0) return std::nullopt;
  for (Json& one : all) one.key.clear();
  all.insert(all.begin(), id);
  return json_array(std::move(all));
}

// Sets the EOS id in config.json and, if `generation` is not null, in generation_config.json. Generation keeps stopping
// at the old ids too, as with transformers' Trainer.
void set_eos(const Json& id, Json& config, Json* generation) {
  constexpr std::string_view kKey = "eos_token_id";
  const Json* old = find_in_config(config, kKey);
  if (const std::optional<Json> stops = with_stop(old, id))
    set_in_config(config, kKey, old != nullptr && old->kind == Json::Kind::kArray ? *stops : id);
  if (generation == nullptr) return;
  if (const std::optional<Json> stops = with_stop(find_in_config(*generation, kKey), id)) generation->set(kKey, *stops);
}

}  // namespace

void set_in_config(Json& config, std::string_view key, const Json& value) {
  const auto text = std::ranges::find(config.items, "text_config", &Json::key);
  const bool has_part = text != config.items.end() && text->kind == Json::Kind::kObject;
  if (has_part) text->set(key, value);
  if (!has_part || config.find(key) != nullptr || value.kind == Json::Kind::kBool) config.set(key, value);
}

void check_has_tokens(Files base, Files adapter, uint64_t rows, const MergeOptions& options) {
  if (!tokenizers::has_tokenizer(base) || tokenizers::has_tokenizer(adapter) ||
      TokenIds(merged_files(base, adapter, options.limits), {}, options.limits).highest() + 1 >= rows)
    return;
  inexact(options,
          "the adapter adds rows to the embedding, but its folder has no tokenizer for them, so no text would reach "
          "them; copy the tokenizer from training into that folder");
}

std::vector<Attachment> merge_tokenizers(const TokenizerMerge& merge, Json& config, const MergeOptions& options) {
  std::vector<Attachment> files = merged_files(merge.base, merge.adapter, options.limits);
  keep_mistrals_files(merge, config, options.limits, files);
  const bool has_tokenizer = std::ranges::any_of(merge.adapter, [](const Attachment& file) {
    return tokenizers::is_tokenizer_file(file.name) && !is_template(file.name);
  });
  if (!has_tokenizer && !merge.needs_padding) return files;
  const auto texts = special_tokens(files, options.limits);
  if (texts.empty()) return files;
  const auto old_texts = special_tokens(merge.base, options.limits);
  const TokenIds ids(files, texts, options.limits);

  const Config stored = Config::read(files, kGenerationFile, options.limits);
  Json generation = stored.json();
  const auto generation_file = std::ranges::find(files, kGenerationFile, &Attachment::name);
  for (const auto& [role, text] : texts) {
    const std::string key = std::string(role) + "_id";
    const bool is_new = !old_texts.contains(role) || old_texts.at(role) != text;
    const std::optional<uint64_t> id = ids.of(text);
    if (!id || *id >= merge.vocabulary_size) {
      if (is_new && !old_texts.empty() && role == "eos_token")
        inexact(options, "the adapter's tokenizer ends a text with {}, for which the merged model has no id",
                quote(text));
      continue;
    }
    const Json number = json_integer(static_cast<int64_t>(*id));
    // A config may differ from its tokenizer on purpose, so an id changes only if the adapter changed or moved the
    // token.
    const Json* old = find_in_config(config, key);
    const auto was_moved = [&, &token = text] {
      return has_tokenizer && old != nullptr && old->as_unsigned() != id &&
             TokenIds(merge.base, texts, options.limits).of(token).value_or(*id) != id;
    };
    if (role == "eos_token") {
      if (has_tokenizer) set_eos(number, config, generation_file != files.end() ? &generation : nullptr);
    } else if (is_new || was_moved() ||
               (role == "pad_token" && merge.needs_padding && (has_tokenizer || old == nullptr))) {
      set_in_config(config, key, number);
      generation.set(key, number);
    }
  }
  if (generation_file != files.end() && generation.dump() != stored.json().dump())
    *generation_file = json_attachment(kGenerationFile, generation);
  return files;
}

}  // namespace ferry::lora
