#include "tokenizers/settle_pre_tokenizer.h"

#include "base/fail.h"
#include "tokenizers/conventions.h"
#include "tokenizers/merges.h"
#include "tokenizers/pipeline.h"
#include "tokenizers/pre_tokenizers.h"

namespace ferry::tokenizers {
namespace {

// Returns the right pre-tokenizer for a tokenizer.json that is known to have a wrong pattern, and otherwise "".
std::string_view correction_of(std::string_view in_file, std::string_view class_name, const Config& settings,
                               const FolderRequest& request) {
  // Several of Mistral's folders have Llama 3's pattern in tokenizer.json, and their own in tekken.json.
  if (in_file == "llama-bpe" && has_attachment(request.files, kJsonFile) &&
      (has_attachment(request.files, kTekkenFile) || settings.flag("fix_mistral_regex") == true))
    return "tekken";
  // Qwen3.5's folders name Qwen2's class. Early versions of transformers 5 believed them, and saved Qwen2's pattern.
  const bool names_qwen = class_name.starts_with("Qwen") || settings.find("pretokenize_regex") != nullptr;
  const bool is_qwen35 = pre_tokenizer_of_class(class_name) == "qwen35" ||
                         (pre_tokenizer_of_class(request.default_class) == "qwen35" && names_qwen);
  return in_file == "qwen2" && is_qwen35 ? "qwen35" : "";
}

// transformers 4 splits text as tokenizer.json says, but transformers 5 uses the pattern that is built into the
// tokenizer class. If the two differ, the folder does not tell which one the model was trained with.
void check_class(std::string_view in_file, std::string_view class_name, const FolderRequest& request) {
  const std::string_view built_in = pre_tokenizer_of_class(class_name);
  if (built_in.empty() || in_file == built_in) return;
  // SmolLM and HyperCLOVA X name GPT-2's tokenizer class, and Qwen3.5 names Qwen2's. They were trained with the
  // pre-tokenizer in tokenizer.json, so those mismatches are harmless.
  if (built_in == "gpt-2" && (in_file == "smollm" || in_file == "llama-bpe")) return;
  if (built_in == "qwen2" && in_file == "qwen35") return;
  inexact(request,
          "{} has the pre-tokenizer {}, but transformers 5 gives the class {} the pre-tokenizer {}; name the one "
          "that the model was trained with in --metadata {}=NAME",
          kJsonFile, in_file, quote(class_name), built_in, kPreTokenizerKey);
}

// llama.cpp derives ignore_merges from the pre-tokenizer's name. If that would change any ids, this function picks
// the name that has the same patterns and the right ignore_merges, or calls `inexact` if there is none.
void match_ignore_merges(Tokenizer& tokenizer, const FolderRequest& request) {
  const PreTokenizer* pre_tokenizer = find_pre_tokenizer(tokenizer.pre_tokenizer);
  const bool wanted = flag_of(tokenizer.pipeline.find(kIgnoreMergesKey)) == true;
  if (pre_tokenizer == nullptr || pre_tokenizer->ignore_merges == wanted) return;
  const size_t unreachable = count_unreachable_tokens(tokenizer);
  if (unreachable == 0) return;
  // A released vocabulary has few such tokens, and llama.cpp misses them in every GGUF of that model. A vocabulary that
  // has many was extended without merges, and depends on ignore_merges.
  const bool is_as_released = pre_tokenizer->models_ignore_merges && unreachable <= tokenizer.tokens.size() / 100;
  if (const PreTokenizer* twin = with_opposite_ignore_merges(*pre_tokenizer);
      twin != nullptr && request.pre_tokenizer.empty()) {
    tokenizer.pre_tokenizer = twin->names[0];
  } else if (!is_as_released) {
    inexact(request, "with the pre-tokenizer {}, llama.cpp takes {} to be {}, so some text will get other tokens",
            tokenizer.pre_tokenizer, kIgnoreMergesKey, !wanted);
  }
}

}  // namespace

void settle_pre_tokenizer(Tokenizer& tokenizer, std::string_view class_name, const Config& settings,
                          const FolderRequest& request) {
  if (request.pre_tokenizer.empty()) {
    const bool has_json = has_attachment(request.files, kJsonFile);
    const std::string_view corrected = correction_of(tokenizer.pre_tokenizer, class_name, settings, request);
    if (!corrected.empty()) tokenizer.pre_tokenizer = corrected;
    const PreTokenizer& found = *find_pre_tokenizer(tokenizer.pre_tokenizer);
    if (!corrected.empty() && has_json) tokenizer.pipeline.set("pre_tokenizer", pre_tokenizer_json(found));

    const Conventions conventions = conventions_of(request);
    if (!conventions.ignores_class && has_json) check_class(tokenizer.pre_tokenizer, class_name, request);
    const PreTokenizer* usual = find_pre_tokenizer(conventions.pre_tokenizer);
    if (usual != nullptr && usual->patterns == found.patterns) tokenizer.pre_tokenizer = conventions.pre_tokenizer;
  }
  match_ignore_merges(tokenizer, request);
}

}  // namespace ferry::tokenizers
