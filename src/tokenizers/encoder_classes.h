// The tokenizer classes of the encoders in transformers. Each has its own special tokens, and transformers 5 builds its
// stages anew, taking little but the vocabulary from tokenizer.json.
#pragma once

#include "tokenizers/vocabulary_file.h"

namespace ferry::tokenizers {

inline constexpr std::string_view kBertClass = "BertTokenizer";
inline constexpr std::string_view kT5Class = "T5Tokenizer";
inline constexpr std::string_view kXlmRobertaClass = "XLMRobertaTokenizer";

struct EncoderClass {  // NOLINT(clang-analyzer-optin.performance.Padding): the table reads best in this order.
  std::string_view name;
  Kind kind;
  // The default texts of the special tokens, indexed by Role. The BOS and the EOS are put around each text.
  std::array<std::string_view, kRoles> tokens;
  bool has_cls = true;             // Whether the settings cls_token and sep_token name the tokens around a text.
  bool doubles_separator = false;  // Whether the separator stands twice between the texts of a pair.
};

// Returns null for any other class. The name may end with "Fast".
const EncoderClass* find_encoder_class(std::string_view name);

// Turns the pieces of a SentencePiece model into the vocabulary that the class makes of them. XLM-RoBERTa has fairseq's
// ids, which are one higher, and T5 appends its sentinel tokens.
void renumber_pieces(const EncoderClass& built, const Config& settings, const FolderRequest& request,
                     VocabularyFile& read);

// Adds the class's special tokens to `settings`, and replaces the post-processor with that of the class.
void apply_class(const EncoderClass& built, Config& settings, VocabularyFile& read);

// Restores the tokens that those classes add to a SentencePiece model, and that llama.cpp's converter leaves out.
void restore_class_tokens(Tokenizer& tokenizer);

// Whether the first four tokens are fairseq's: the BOS, the padding, the EOS and the unknown token.
bool has_fairseq_ids(const Tokenizer& tokenizer);

}  // namespace ferry::tokenizers
