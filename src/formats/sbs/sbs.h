// gemma.cpp's weight files: named blobs, of which three may be a table of contents, a config and a tokenizer.
#pragma once

#include "plan/format.h"
#include "tensorferry/sbs_config.h"

namespace ferry::sbs {

extern const Format kFormat;

inline constexpr std::string_view kTocKey = "toc";
inline constexpr std::string_view kConfigKey = "config";
inline constexpr std::string_view kTokenizerKey = "tokenizer";
inline constexpr std::string_view kScalesKey = "Fscales";
inline constexpr std::string_view kNoTokenizer = "unavailable";
inline constexpr std::string_view kTokenizerName = "tokenizer.model";
// The reader sets this metadata key if the config has fields that a later gemma.cpp added.
inline constexpr std::string_view kUnknownFieldsKey = "sbs.has_unknown_fields";

struct WeightType {
  Encoding encoding;
  Type code;
  char prefix;  // The first character of a blob's key, in files from before May 2025.
  uint32_t element_bytes;
  int bits;  // Bits per value, as gemma.cpp counts them. The config names the file's type with the fewest.
};

std::span<const WeightType> types();
// These return null if SBS has no such type.
const WeightType* type_of(Type code);
const WeightType* type_of(Encoding encoding);
const WeightType* type_of_prefix(char prefix);

Archive open(const OpenContext& context);
std::vector<OutputFile> plan(PlanRequest request);

}  // namespace ferry::sbs
