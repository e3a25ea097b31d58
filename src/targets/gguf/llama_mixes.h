// llama-quantize's mixes, as tables: the names, the type that each gives a tensor, and the fallbacks.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tensorferry/encoding.h"

namespace ferry::llama_quantize {

struct Mix {
  std::string_view name;
  Encoding base;
  uint32_t file_type;  // The label in general.file_type.
  std::string_view alias = {};
  bool needs_importance = false;  // For the matrices of the blocks that get the base type.
};

std::span<const Mix> all_mixes();

// By name or alias in any case, or by label. Throws std::invalid_argument, with the names that there are.
const Mix& find_mix(std::string_view name);

// The mix whose matrices are all `dtype`, or null.
const Mix* plain_mix(DType dtype);

// A type that a single tensor can be given, in any case. Throws std::invalid_argument, with the names that there are.
Encoding find_type(std::string_view name);

enum class Role : uint8_t { kHead, kEmbedding, kKey, kValue, kAttentionOutput, kDown, kOther };

// What a rule may ask of a tensor and its model.
enum Fact : uint32_t {
  kFalcon = 1 << 0,
  kSeventyB = 1 << 1,      // Of the size that llama.cpp calls 70B.
  kEightExperts = 1 << 2,  // Exactly.
  kGrouped = 1 << 3,       // At least four heads share each key and value head.
  kImportance = 1 << 4,    // The job has an importance matrix.
  kExpertStack = 1 << 5,   // The tensor holds several matrices.
  kUnfitRows = 1 << 6,     // For the mix's base type.
  // The tensor's place among those of its role.
  kFirstTwo = 1 << 7,
  kFirstFour = 1 << 8,
  kFirstSixteenth = 1 << 9,
  kFirstEighth = 1 << 10,
  kFavoured = 1 << 11,  // The first and last eighths, and every third between them.
};

constexpr uint32_t fact_if(bool holds, Fact fact) { return holds ? fact : 0U; }
uint32_t facts_of_place(uint64_t index, uint64_t count);

Encoding type_in(const Mix& mix, Role role, uint32_t facts);

// The type of smaller blocks that stands in for `type` where rows do not fit it, if there is one.
std::optional<Encoding> fallback_for(Encoding type);

}  // namespace ferry::llama_quantize
