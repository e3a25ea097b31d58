#include "tokenizers/encoder_classes.h"

#include <algorithm>

#include "base/fail.h"

namespace ferry::tokenizers {
namespace {

constexpr std::array<std::string_view, kRoles> kBertTokens = {"[CLS]", "[SEP]", "[UNK]", "[SEP]", "[PAD]", "[MASK]"};
constexpr std::array<std::string_view, kRoles> kMpnetTokens = {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<mask>"};
constexpr std::array<std::string_view, kRoles> kFairseqTokens = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<mask>"};
constexpr std::array<std::string_view, kRoles> kT5Tokens = {"", "</s>", "<unk>", "", "<pad>", ""};

constexpr EncoderClass kEncoderClasses[] = {
    {kBertClass, Kind::kWordPiece, kBertTokens},
    {"DistilBertTokenizer", Kind::kWordPiece, kBertTokens},
    {"ElectraTokenizer", Kind::kWordPiece, kBertTokens},
    {"MobileBertTokenizer", Kind::kWordPiece, kBertTokens},
    {"MPNetTokenizer", Kind::kWordPiece, kMpnetTokens, true, true},
    {"RobertaTokenizer", Kind::kByteLevel, kFairseqTokens, true, true},
    {kXlmRobertaClass, Kind::kUnigram, kFairseqTokens, false, true},
    {"CamembertTokenizer", Kind::kUnigram, kFairseqTokens, false, true},
    {kT5Class, Kind::kUnigram, kT5Tokens, false},
    {"MT5Tokenizer", Kind::kUnigram, kT5Tokens, false},
};

constexpr Role kFairseqOrder[] = {kBos, kPad, kEos, kUnk};
constexpr uint32_t kUsualSentinels = 100;

std::string setting_of(size_t role) { return fmt::format("{}_token", kRoleNames[role].folder); }
std::string sentinel_token(uint32_t number) { return fmt::format("<extra_id_{}>", number); }

void shift_to_fairseq(const Config& settings, VocabularyFile& read) {
  const auto text_for = [&](Role role) {
    const std::string named = token_in(settings.find(setting_of(role)));
    return named.empty() ? std::string(kFairseqTokens[role]) : named;
  };
  // SentencePiece's own first three tokens are the unknown token, the BOS and the EOS.
  std::vector<Token>& tokens = read.tokenizer.tokens;
  tokens.resize(std::max<size_t>(tokens.size(), 3));
  tokens.insert(tokens.begin(), Token());
  for (uint32_t id = 0; const Role role : kFairseqOrder) {
    tokens[id] = {text_for(role), 0, role == kUnk ? TokenType::kUnknown : TokenType::kControl};
    read.tokenizer.ids[role] = id++;
  }
  read.added.push_back({static_cast<uint32_t>(tokens.size()), text_for(kMask), true});
}

void append_sentinels(const Config& settings, const FolderRequest& request, VocabularyFile& read) {
  if (read.tokenizer.find(sentinel_token(0))) return;
  const uint32_t count = settings.count("extra_ids").value_or(kUsualSentinels);
  if (count > std::max(request.size, kUsualSentinels)) settings.refuse("extra_ids", "at most the vocabulary's size");
  const auto first = static_cast<uint32_t>(read.tokenizer.tokens.size());
  for (uint32_t i = 0; i < count; ++i) read.added.push_back({first + i, sentinel_token(count - 1 - i), true});
}

}  // namespace

const EncoderClass* find_encoder_class(std::string_view name) {
  if (name.ends_with("Fast")) name.remove_suffix(4);
  const EncoderClass* found = std::ranges::find(kEncoderClasses, name, &EncoderClass::name);
  return found == std::end(kEncoderClasses) ? nullptr : found;
}

void renumber_pieces(const EncoderClass& built, const Config& settings, const FolderRequest& request,
                     VocabularyFile& read) {
  Tokenizer& tokenizer = read.tokenizer;
  tokenizer.matches_sentencepiece_file = false;
  if (built.tokens == kT5Tokens) {
    append_sentinels(settings, request, read);
  } else if (built.name == kXlmRobertaClass) {
    shift_to_fairseq(settings, read);
  } else {
    inexact(request, "the ids that the class {} gives to the pieces are unknown; add the model's {}", built.name,
            kJsonFile);
  }
  if (tokenizer.base_size() > request.size) {
    fail<FormatError>("the class {} has {}, and the embedding only {}; is this the model's own tokenizer?", built.name,
                      count_of(tokenizer.tokens.size(), "token"), count_of(request.size, "row"));
  }
}

void apply_class(const EncoderClass& built, Config& settings, VocabularyFile& read) {
  for (size_t role = kUnk; role < kRoles; ++role) {
    if (settings.find(setting_of(role)) == nullptr && read.tokenizer.find(built.tokens[role]))
      settings.set(setting_of(role), json_text(built.tokens[role]));
  }
  read.before.clear();
  read.after.clear();
  for (const auto& [role, key, side] :
       {std::tuple(kBos, "cls_token", &read.before), std::tuple(kEos, "sep_token", &read.after)}) {
    if (built.tokens[role].empty()) continue;
    const std::string named = token_in(settings.find(built.has_cls ? key : setting_of(role)));
    side->push_back(named.empty() ? std::string(built.tokens[role]) : named);
    settings.set(setting_of(role), json_text(side->back()));
  }
  read.pair = pair_of(read, built.doubles_separator ? read.after[0] : "");
  read.post_processor = Json();
  read.has_post_processor = true;
}

bool has_fairseq_ids(const Tokenizer& tokenizer) {
  uint32_t id = 0;
  return std::ranges::all_of(kFairseqOrder, [&](Role role) { return tokenizer.ids[role] == id++; });
}

void restore_class_tokens(Tokenizer& tokenizer) {
  std::vector<Token>& tokens = tokenizer.tokens;
  const size_t first = tokenizer.base_size();
  const auto is_free = [&](size_t count) {
    return count <= tokens.size() - first &&
           std::ranges::all_of(std::span(tokens).subspan(first, count), &std::string::empty, &Token::text);
  };
  if (has_fairseq_ids(tokenizer) && is_free(1) && !tokenizer.find(kFairseqTokens[kMask])) {
    tokens[first] = {std::string(kFairseqTokens[kMask]), 0, TokenType::kControl, kLeftStrip};
    tokenizer.ids[kMask] = static_cast<uint32_t>(first);
  }
  const bool has_t5_ids = tokenizer.ids[kPad] == 0 && tokenizer.ids[kEos] == 1 && tokenizer.ids[kUnk] == 2;
  if (!has_t5_ids || !is_free(kUsualSentinels) || tokenizer.find(sentinel_token(0)) ||
      tokenizer.find(std::string(kSpaceMark) + sentinel_token(0)))
    return;
  for (uint32_t i = 0; i < kUsualSentinels; ++i)
    tokens[first + i] = {sentinel_token(kUsualSentinels - 1 - i), 0, TokenType::kControl};
}

}  // namespace ferry::tokenizers
