// Qwen3's rerankers. With the pooling kRank, llama.cpp multiplies the last token's state by cls.output and takes the
// softmax, whose first value is the score. Three kinds of model are expressed in that way:
//
// - A language model that answers "yes" or "no". cls.output repeats those two rows of its head.
// - A classifier with one label. A row of zeros follows the label's, so the softmax gives the sigmoid of its logit.
// - A classifier with several labels, which is stored as it is.
#pragma once

#include "models/model.h"

namespace ferry::models {

// The name of the chat template into which llama.cpp puts a query and a document, in place of these two marks.
inline constexpr std::string_view kRerankTemplate = "rerank";
inline constexpr std::string_view kQueryMark = "{query}";
inline constexpr std::string_view kDocumentMark = "{document}";

// Whether llama.cpp ranks as described above in this architecture.
bool has_softmax_head(const Family& family);
// Returns null unless the model is such a reranker, and has that template.
const std::string* rerank_template_in(const Model& model);

// Throws FormatError if `model.usage` names an answer that is not among the model's tokens.
void check_answers(const Model& model, const Context& context);

// Gives a reranker the cls.output and the keys that llama.cpp needs. A language model's answers are the true_token_id
// and false_token_id of `model.usage`.
void add_softmax_head(Model& model);
// Undoes that in `file`, before the family reads it. Returns whether the file holds a reranker that is a language
// model.
bool take_softmax_head(Archive& file, Model& model, const Context& context);

}  // namespace ferry::models
