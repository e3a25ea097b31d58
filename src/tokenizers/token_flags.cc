#include "tokenizers/token_flags.h"

#include <algorithm>

#include "base/fail.h"

namespace ferry::tokenizers {
namespace {

constexpr const char* kModelNameKey = "general.name";
constexpr std::string_view kPhi3Unstripped[] = {"<unk>", "<s>", "<|endoftext|>"};

// Returns the name with each "Phi-3" and "Phi3" spelled as "Phi 3".
std::string without_phi3(std::string_view name) {
  const std::string lower = lower_case(name);
  std::string result;
  for (size_t at = 0; at < name.size(); ++at) {
    const std::string_view before = std::string_view(lower).substr(0, at);
    if (name[at] == '3' && before.ends_with("phi-")) result.back() = ' ';
    if (name[at] == '3' && before.ends_with("phi")) result += ' ';
    result += name[at];
  }
  return result;
}

bool has_phi3_tokens(const Tokenizer& tokenizer) {
  return std::ranges::all_of(kPhi3Tokens, [&](std::string_view text) { return tokenizer.find(text).has_value(); });
}

bool is_stripped_in_phi3(const Token& token) {
  return is_added(token.type) && std::ranges::count(kPhi3Unstripped, token.text) == 0;
}

// Whether Phi-3's rule is closer to the tokenizer's flags than no rule is.
bool strips_as_phi3(const Tokenizer& tokenizer) {
  int balance = 0;
  for (const Token& token : tokenizer.tokens) {
    if (is_stripped_in_phi3(token)) balance += (token.flags & kRightStrip) != 0 ? 1 : -1;
  }
  return balance > 0 && has_phi3_tokens(tokenizer);
}

}  // namespace

bool says_phi3(std::string_view name) {
  const std::string lower = lower_case(name);
  return lower.find("phi-3") != std::string::npos || lower.find("phi3") != std::string::npos;
}

void check_token_flags(const Tokenizer& tokenizer, int matter, const Leniency& leniency) {
  const bool as_phi3 = strips_as_phi3(tokenizer);
  std::vector<std::string> flagged;
  std::vector<std::string> unflagged;
  for (uint32_t id = 0; id < tokenizer.tokens.size(); ++id) {
    const Token& token = tokenizer.tokens[id];
    const int applied = as_phi3 && is_stripped_in_phi3(token) ? kRightStrip : 0;
    if (((token.flags ^ applied) & matter) == 0) continue;
    const auto is = [&](Role role) { return tokenizer.ids[role] == id; };
    const bool is_never_in_text = (is(kPad) || is(kUnk) || is(kMask)) && !is(kBos) && !is(kEos);
    if (!is_never_in_text) ((token.flags & matter) != 0 ? flagged : unflagged).push_back(token.text);
  }
  if (!flagged.empty()) {
    inexact(leniency,
            "llama.cpp and gemma.cpp ignore the lstrip, rstrip, single_word or normalized flag of the tokens {}",
            quote_some(flagged));
  }
  if (!unflagged.empty()) {
    inexact(leniency, "llama.cpp drops the spaces after every added token of Phi-3, but these have no rstrip flag: {}",
            quote_some(unflagged));
  }
}

void fit_name_to_flags(const Tokenizer& tokenizer, Metadata& metadata) {
  const std::string name = metadata.get<std::string>(kModelNameKey).value_or("");
  const bool strips = strips_as_phi3(tokenizer);
  if (says_phi3(name) == strips) return;
  metadata.set(kModelNameKey, strips ? std::string(trimmed(name + " (Phi-3)")) : without_phi3(name));
}

void take_flags_from_name(const Metadata& metadata, Tokenizer& tokenizer) {
  const Value* value = metadata.find(kModelNameKey);
  const std::string* name = value != nullptr ? value->get_if<std::string>() : nullptr;
  if (name == nullptr || !says_phi3(*name) || !has_phi3_tokens(tokenizer)) return;
  for (Token& token : tokenizer.tokens) {
    if (is_stripped_in_phi3(token)) token.flags |= kRightStrip;
  }
}

}  // namespace ferry::tokenizers
