// The texts and their exceptions are those of llama.cpp's llama-vocab.cpp.
#include "tokenizers/stops.h"

#include <algorithm>

#include "base/fail.h"

namespace ferry::tokenizers {
namespace {

constexpr std::string_view kKnownStops[] = {"<|eot_id|>",    "<|eom_id|>",    "<|im_end|>",     "<|end|>",
                                            "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"};
// Only later builds know these, so they get a key as long as one is free. Some are ordinary words in other
// vocabularies, and count only as added tokens.
constexpr std::string_view kLaterStops[] = {
    "<|return|>",           "<|call|>", "</s>", "[EOT]", "[EOS]", "<eos>", "<turn|>", "<|tool_response>",
    "<｜end▁of▁sentence｜>"};

// Whether llama.cpp never stops at this token, even if a key names it. In gpt-oss, <|end|> only separates the messages
// of one answer, and in Gemma 4, </s> is an HTML tag.
bool is_never_a_stop(std::string_view text, const Tokenizer& tokenizer) {
  if (text == "<|end|>") return tokenizer.find("<|return|>") && tokenizer.find("<|call|>");
  return text == "</s>" && tokenizer.find("<|tool_response>");
}

}  // namespace

std::vector<uint32_t> stops_to_list(const Tokenizer& tokenizer, const Leniency& leniency) {
  std::vector<uint32_t> ids = tokenizer.other_eos_ids;
  if (tokenizer.ids[kEos]) ids.push_back(*tokenizer.ids[kEos]);
  for (const uint32_t id : ids) {
    if (const std::string& text = tokenizer.tokens[id].text; is_never_a_stop(text, tokenizer))
      inexact(leniency, "llama.cpp never ends an answer at {} in a vocabulary like this one", quote(text));
  }
  const auto is_among = [&](std::span<const std::string_view> texts, uint32_t id) {
    return std::ranges::count(texts, tokenizer.tokens[id].text) != 0;
  };
  std::erase_if(ids, [&](uint32_t id) { return id == tokenizer.ids[kEos] || is_among(kKnownStops, id); });
  if (ids.size() > std::size(kStopRoles)) std::erase_if(ids, [&](uint32_t id) { return is_among(kLaterStops, id); });
  std::vector<std::string> left_out;
  for (size_t i = std::size(kStopRoles); i < ids.size(); ++i) left_out.push_back(tokenizer.tokens[ids[i]].text);
  if (!left_out.empty())
    inexact(leniency, "GGUF has no key left to say that these end an answer: {}", quote_some(left_out));
  ids.resize(ids.size() - left_out.size());
  return ids;
}

std::vector<uint32_t> stops_by_text(const Tokenizer& tokenizer) {
  std::vector<uint32_t> ids;
  const auto add = [&](std::string_view text, bool must_be_added) {
    const std::optional<uint32_t> id = tokenizer.find(text);
    if (id && (!must_be_added || is_added(tokenizer.tokens[*id].type)) && !is_never_a_stop(text, tokenizer))
      ids.push_back(*id);
  };
  for (const std::string_view text : kKnownStops) add(text, false);
  for (const std::string_view text : kLaterStops) add(text, true);
  return ids;
}

}  // namespace ferry::tokenizers
